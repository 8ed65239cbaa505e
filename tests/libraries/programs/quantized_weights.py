"""Small transformers models with quantized weights, at widths that fill no group."""

import copy
import io
import sys

import torch

sys.modules["torchvision"] = None

import transformers as hf  # noqa: E402

from evenflame.quantization import load_weights, quantize_weights, save_weights  # noqa: E402

COMMON = {"vocab_size": 203, "bos_token_id": None, "eos_token_id": None}
CONFIGS = [
    hf.GPT2Config(n_embd=44, n_layer=1, n_head=2, **COMMON),
    hf.LlamaConfig(
        hidden_size=48,
        intermediate_size=75,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        **COMMON,
    ),
    hf.MixtralConfig(
        hidden_size=48,
        intermediate_size=75,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_local_experts=3,
        **COMMON,
    ),
]


class Adapted(torch.nn.Module):
    """LoRA."""

    def __init__(self, base, width):
        super().__init__()
        self.base, self.down, self.up = base, torch.nn.Linear(width, 4), torch.nn.Linear(4, width)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def sample(model, prompt, **options):
    torch.manual_seed(1)
    answer = model.generate(
        prompt, max_new_tokens=5, do_sample=True, output_logits=True, return_dict_in_generate=True, **options
    )
    return answer.sequences, torch.stack(answer.logits, 1).log_softmax(-1)


def check(config, bits):
    torch.manual_seed(0)
    model, prompt, file = hf.AutoModelForCausalLM.from_config(config).eval(), torch.randint(203, (2, 7)), io.BytesIO()
    before = model(prompt).logits
    quantize_weights(model, bits)
    assert all(x.ndim < 2 or name.endswith("mlp.gate.weight") for name, x in model.named_parameters())  # A router.
    assert 0 < (model(prompt).logits - before).norm() / before.norm() < (0.3 if bits == 4 else 0.03)

    tokens, sampled = sample(model, prompt)
    trained = model(tokens[:, :-1]).logits[:, -5:].log_softmax(-1)
    assert trained.requires_grad and torch.equal(trained, sampled)

    save_weights(model, file)
    with torch.device("meta"):
        loaded = hf.AutoModelForCausalLM.from_config(copy.deepcopy(config))
    load_weights(loaded, io.BytesIO(file.getvalue())).eval().compile(static=True)
    assert torch.equal(sample(loaded, prompt, cache_implementation="static")[1], sampled)
    with torch.no_grad():
        program = torch.export.export(model, (prompt,), {"use_cache": False})
        assert torch.equal(program.module()(prompt, use_cache=False).logits, model(prompt).logits)

    block = next(x for x in model.requires_grad_(False).modules() if hasattr(x, "mlp"))
    block.mlp = Adapted(block.mlp, config.hidden_size)
    optimizer, losses = torch.optim.Adam([x for x in model.parameters() if x.requires_grad], 0.01), []
    for _ in range(10):
        optimizer.zero_grad()
        (loss := model(tokens, labels=tokens).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] - 0.05, losses


for config, bits in zip(CONFIGS, (8, 4, 8), strict=True):
    check(config, bits)
small = torch.ao.quantization.quantize_dynamic(
    torch.nn.Sequential(torch.nn.Linear(3, 2)), {torch.nn.Linear}, torch.qint8
)
assert small[0].quantized_weight.bits == 8
