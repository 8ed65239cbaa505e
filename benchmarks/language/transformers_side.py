"""transformers' own model and `generate`, on whatever `torch` is: evenflame's alias, or PyTorch."""

import sys

# transformers imports it if it is there, which this does not need and which fails beside PyTorch for CPUs.
sys.modules["torchvision"] = None

import torch  # noqa: E402
from transformers import AutoModelForCausalLM, StoppingCriteria  # noqa: E402


class _Stopwatch(StoppingCriteria):
    def __init__(self, clock):
        self.clock, self.times = clock, [clock()]

    def __call__(self, input_ids, scores, **unused):
        self.times.append(self.clock())
        return torch.zeros(len(input_ids), dtype=torch.bool)


class Side:
    def __init__(self, model, form, threads, compiled):
        torch.set_num_threads(threads)
        is_quantized = form[0].isdigit()
        self.model = AutoModelForCausalLM.from_pretrained(model, dtype="auto" if is_quantized else form).eval()
        if is_quantized:
            from evenflame.quantization import quantize_weights

            if form == "4+8":
                quantize_weights(self.model, bits=4, skip=["lm_head"])
            quantize_weights(self.model, bits=int(form[-1])).float()
        self.weight_bytes = sum(x.nbytes for x in (*self.model.parameters(), *self.model.buffers()))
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
