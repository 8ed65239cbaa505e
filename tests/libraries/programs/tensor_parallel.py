"""`tensor_parallel.py FOLDER`, on several ranks: transformers' own plan beside the same model in one piece."""

import sys

import torch
import torch.distributed as dist
import transformers

import evenflame

folder, ids = sys.argv[1], torch.arange(12).view(2, 6)
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
dist.barrier()
whole = transformers.AutoModelForCausalLM.from_pretrained(folder)
split = transformers.AutoModelForCausalLM.from_pretrained(folder, tp_plan="auto")
assert split.model.layers[0].mlp.down_proj.weight.to_local().shape == (32, 64 // dist.get_world_size())

expected, found = (model(ids, labels=ids) for model in (whole, split))
assert evenflame.digest([found.logits, found.loss]) == evenflame.digest([expected.logits, expected.loss])
expected.loss.backward(), found.loss.backward()
assert evenflame.digest([x.grad for x in split.parameters()]) == evenflame.digest([x.grad for x in whole.parameters()])
with torch.no_grad():  # Here transformers takes the pieces out of the DTensors, and adds their products by all_reduce.
    torch.testing.assert_close(split(ids).logits, expected.logits)
