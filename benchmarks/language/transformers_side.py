"""transformers' own model and `generate`, on whatever `torch` is: evenflame's alias, or PyTorch."""

import sys
from pathlib import Path

# transformers imports it if it is there, which this does not need and which fails beside PyTorch for CPUs.
sys.modules["torchvision"] = None

import torch  # noqa: E402
from transformers import AutoConfig, LlamaForCausalLM, StoppingCriteria  # noqa: E402


class _Stopwatch(StoppingCriteria):
    def __init__(self, clock):
        self.clock, self.times = clock, [clock()]

    def __call__(self, input_ids, scores, **unused):
        self.times.append(self.clock())
        return torch.zeros(len(input_ids), dtype=torch.bool)


def _write(model, form, path):
    if form in ("float32", "bfloat16"):
        LlamaForCausalLM.from_pretrained(model, dtype=form).save_pretrained(path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
        return
    from evenflame.quantization import quantize_weights, save_weights

    loaded = LlamaForCausalLM.from_pretrained(model)
    if form == "4+8":
        quantize_weights(loaded, bits=4, skip=["lm_head"])
    save_weights(quantize_weights(loaded, bits=int(form[-1])).float(), path)


def _load(model, form, folder):
    """From a file that is already in this form, as llama.cpp's is. It is made on first use."""
    path = Path(folder, f"{model.replace('/', '--')}.{form}.weights")
    if not path.exists():
        _write(model, form, path)
    if path.is_dir():
        return LlamaForCausalLM.from_pretrained(path, dtype=form)
    from evenflame.quantization import load_weights

    with torch.device("meta"):
        empty = LlamaForCausalLM(AutoConfig.from_pretrained(model))
    return load_weights(empty, path)


class Side:
    def __init__(self, model, form, threads, folder, compiled):
        torch.set_num_threads(threads)
        self.model = _load(model, form, folder).eval()
        self.weight_bytes = sum(x.nbytes for x in (*self.model.parameters(), *self.model.buffers()))
        config = self.model.config
        per_layer = 2 * config.num_key_value_heads * config.head_dim * self.model.dtype.itemsize
        self.cache_bytes_per_token = config.num_hidden_layers * per_layer
        self.options = {"cache_implementation": "static"} if compiled else {}
        if compiled:
            self.model.compile(static=True)

    def generate(self, prompts, count, clock):
        """The time at the start, and after each of `count` greedy tokens."""
        tokens, stopwatch = torch.tensor(prompts), _Stopwatch(clock)
        self.model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=count,
            do_sample=False,
            eos_token_id=None,
            stopping_criteria=[stopwatch],
            **self.options,
        )
        return stopwatch.times

    def logits(self, tokens):
        with torch.no_grad():
            return self.model(torch.tensor(tokens[None]), use_cache=False).logits[0].float().numpy()
