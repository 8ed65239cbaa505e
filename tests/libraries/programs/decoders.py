"""Small random decoders of several families: a compiled step is one fused native call, with eager mode's bits."""

import sys

import torch

sys.modules["torchvision"] = None

import transformers as hf  # noqa: E402

from evenflame.compiler import profile  # noqa: E402
from evenflame.quantization import quantize_weights  # noqa: E402

SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 4, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 16}
PROMPT = torch.arange(5)[None]
STEPS = 8


def logits(model):
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(PROMPT, max_new_tokens=STEPS, cache_implementation="static", **options).logits)


def check(config, bits, python_runs):
    torch.manual_seed(0)
    model, runs = hf.AutoModelForCausalLM.from_config(config).eval(), []
    if bits:
        quantize_weights(model, bits)
    wanted = logits(model)
    model.get_input_embeddings().register_forward_hook(lambda *unused: runs.append(1))
    model.compile(static=True)
    with profile() as run:
        assert torch.equal(logits(model), wanted), config.model_type
    assert len(runs) == python_runs, (config.model_type, runs)
    assert any(event.kernel == "scatter_rows" for event in run.events), config.model_type


check(hf.Qwen3Config(**GROUPED), 4, python_runs=2)
check(hf.OlmoConfig(**SIZES), 4, python_runs=2)
# The Python runs once more when the window has filled.
check(hf.MistralConfig(**GROUPED, sliding_window=8), 4, python_runs=3)
check(hf.Gemma2Config(**GROUPED, sliding_window=8), None, python_runs=3)
check(hf.MixtralConfig(**GROUPED, num_local_experts=4), 4, python_runs=2)
