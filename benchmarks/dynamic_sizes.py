"""Dynamic sizes on well-known models: the time to export, and what a size not met before costs.

    python -m benchmarks.dynamic_sizes export [MODEL...]     beside torch.export
    python -m benchmarks.dynamic_sizes new-sizes [MODEL...]  as a multiple of the steady time at the same size

Each measurement has a process of its own, with one thread. It needs PyTorch, transformers and timm, and downloads
the models.
"""

import gc
import json
import math
import random
import statistics
import subprocess
import sys
import time
import warnings

from benchmarks.models import vision

WARM_UPS, NEW_SIZES = 4, 20


def with_model(torch, model, forward):
    module = type("Wrapped", (torch.nn.Module,), {"forward": forward})()
    module.model = model.eval()
    return module


# Each returns a module, a function from a number to its inputs, and their dynamic dimensions.


def minilm(torch, transformers):
    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state

    def inputs(size, batch=1):
        return torch.randint(1000, 20000, (batch, size)), torch.ones(batch, size, dtype=torch.long)

    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return with_model(torch, model, forward), inputs, [(0, 1), (0, 1)]


def whisper(torch, transformers):
    def forward(self, features, ids):
        return self.model(input_features=features, decoder_input_ids=ids, use_cache=False).logits

    def inputs(size, batch=1):
        return torch.randn(batch, 80, 3000), torch.randint(1000, (batch, size))

    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    return with_model(torch, model, forward), inputs, [(0,), (0, 1)]


def detr(torch, transformers):
    def forward(self, pixels):
        found = self.model(pixel_values=pixels)
        return found.logits, found.pred_boxes

    def inputs(size, batch=1):
        return (torch.randn(batch, 3, 200 + size, 240 + size),)

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return with_model(torch, model, forward), inputs, [(0, 2, 3)]


def smollm(torch, transformers):
    def forward(self, ids, mask, past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        logits = self.model(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
        return logits, [(layer.keys, layer.values) for layer in cache.layers]

    def inputs(size, batch=1):
        new = 1 if batch == 1 else 3
        past = [tuple(torch.randn(batch, 3, size, 64) for _ in "kv") for _ in range(30)]
        return torch.randint(1000, (batch, new)), torch.ones(batch, size + new, dtype=torch.long), past

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return with_model(torch, model, forward), inputs, [(0, 1), (0, 1), [[(0, 2), (0, 2)]] * 30]


def image_classifier(build):
    def setup(torch, transformers):
        def inputs(size, batch=1):
            return (torch.randn(batch, 3, 160 + size, 288 - size),)

        return with_model(torch, build(torch), lambda self, x: self.model(x)), inputs, [(0, 2, 3)]

    return setup


def recurrent(torch, transformers):
    def inputs(size, batch=None):
        return (torch.randn(batch or 1 + size % 4, size, 256),)

    model = torch.nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True)
    return with_model(torch, model, lambda self, x: self.model(x)[0]), inputs, [(0, 1)]


MODELS = {"MiniLM": minilm, "whisper-tiny": whisper, "DETR": detr, "SmolLM2": smollm, "LSTM": recurrent}
MODELS |= {"ResNet-50": image_classifier(vision.resnet50), "MobileNetV2": image_classifier(vision.mobilenet_v2)}


def declared(torch, dims, example):
    if isinstance(example, torch.Tensor):
        return dict.fromkeys(dims, torch.export.Dim.DYNAMIC)
    return type(example)(declared(torch, *pair) for pair in zip(dims, example, strict=True))


def seconds(function, *arguments):
    """Of processor time, which on one thread is the elapsed time of an idle machine."""
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


def leaves(x):
    return [leaf for item in x for leaf in leaves(item)] if isinstance(x, tuple | list) else [x]


def measure(task, name, side):
    warnings.simplefilter("ignore")
    if side != "torch":
        import evenflame.compat

        evenflame.compat.install()
    import torch

    if side == "torch":
        # PyPI's torchvision, which timm imports, is built for CUDA. Beside PyTorch for CPUs it needs these to exist.
        for operator in ("nms", "qnms"):
            torch.library.define(f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")
    import transformers

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    module, inputs, dims = MODELS[name](torch, transformers)
    gc.freeze()  # A full collection of transformers' own objects would land on some call at random.
    example = inputs(9, batch=2)
    shapes = declared(torch, dims, example)
    if side == "compiled":
        run = torch.compile(module)
    else:
        taken, run = seconds(lambda: torch.export.export(module, example, dynamic_shapes=shapes))
    if task == "export":
        return taken

    sizes = random.Random(0).sample(range(8, 128), WARM_UPS + NEW_SIZES)
    ratios = []
    for size in sizes:
        given = inputs(size)
        times, results = zip(*(seconds(run, *given) for _ in range(3)), strict=True)
        ratios.append(times[0] / min(times[1:]))
    assert all(map(torch.equal, leaves(results[0]), leaves(module(*given)))), "its bits are not eager mode's"
    return statistics.median(ratios[WARM_UPS:]), max(ratios[WARM_UPS:])


def in_own_process(*arguments):
    done = subprocess.run([sys.executable, "-m", __spec__.name, "measure", *arguments], capture_output=True, text=True)
    if done.returncode:
        print(f"{' '.join(arguments)} failed:\n{done.stderr[-1500:]}", file=sys.stderr)
        return math.nan if arguments[0] == "export" else (math.nan, math.nan)
    return json.loads(done.stdout.splitlines()[-1])


def main(task, *names):
    if task == "measure":
        print(json.dumps(measure(*names)))
    elif task == "export":
        for name in names or ("whisper-tiny", "DETR", "SmolLM2"):
            ours, theirs = (in_own_process(task, name, side) for side in ("exported", "torch"))
            print(f"{name}: {ours:.2f} s, torch.export {theirs:.2f} s: {theirs / ours:.2f}x", flush=True)
    else:
        for name in names or ("MiniLM", "SmolLM2", "LSTM", "ResNet-50", "MobileNetV2"):
            for side in ("exported", "compiled"):
                median, worst = in_own_process(task, name, side)
                print(f"{name}, {side}: {median:.2f}x the steady time, and at worst {worst:.2f}x", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
