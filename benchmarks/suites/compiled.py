"""Compiled inference and training. ONNX Runtime and OpenVINO run PyTorch's own export of the same model."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import same_inputs
from benchmarks.calls import classification_loss, on, training_step
from benchmarks.engines import ENGINES
from benchmarks.models import sequences, vision
from benchmarks.models.gpt import gpt
from benchmarks.same_inputs import shared_randomness
from benchmarks.workload import Workload

EXPORTS = Path(__file__).parents[2] / "build" / "onnx"
CALLS_TO_SETTLE = 3

MODELS = {
    "ResNet-18": (vision.resnet18, (3, 224, 224)),
    "ResNet-50": (vision.resnet50, (3, 224, 224)),
    "MobileNetV2": (vision.mobilenet_v2, (3, 224, 224)),
    "DeepLab head": (vision.deeplab_head, (512, 33, 33)),
    "6-layer encoder": (sequences.encoder, (128, 384)),
    "2-layer LSTM": (sequences.lstm, (64, 256)),
    "MLP": (sequences.perceptron, (784,)),
}
TRAINED = {
    "MLP, batch 128": (sequences.perceptron, lambda t: (t.randn(128, 784), t.randint(10, (128,))), "AdamW"),
    "ResNet-18, 16x64x64": (vision.resnet18, lambda t: (t.randn(16, 3, 64, 64), t.randint(1000, (16,))), "SGD"),
    "GPT, 16x128 tokens": (gpt, lambda t: (t.randint(256, (16, 128)), t.randint(256, (16 * 128,))), "AdamW"),
}


def example(name, batch):
    return np.random.default_rng(0).standard_normal((batch, *MODELS[name][1]), np.float32)


def model_and_input(t, name, batch):
    return MODELS[name][0](t).eval(), t.tensor(example(name, int(batch)))


def settled(call):
    """The call, made a few times first: not during the setup, since tracing must not see `shared_randomness`."""
    warm_ups = iter(range(CALLS_TO_SETTLE))

    def run():
        for _ in warm_ups:
            call()
        return call()

    return run


def inference(t, name, batch, compiles=None):
    model, x = model_and_input(t, name, batch)
    if t.__name__ == "evenflame":
        model = t.compile(model)
    else:
        # The engines are fed channels first, and so are we. PyTorch would convert the input for each of its readers.
        x = x.contiguous(memory_format=t.channels_last) if same_inputs.channels_last else x
        model = t.compile(model, options={"freezing": True}) if compiles else model
    return settled(t.no_grad()(lambda: model(x)))


def exported(t, name, batch, weights_are_inputs=False):
    model, x = model_and_input(t, name, batch)
    weights = dict(model.named_parameters()) | dict(model.named_buffers()) if weights_are_inputs else {}
    program = t.export.export(model, (x,), weight_inputs=list(weights))
    return settled(t.no_grad()(lambda: program(x, *weights.values())))


def in_a_new_process(function, *arguments, environment=None):
    command = [sys.executable, "-m", __spec__.name, function.__name__, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | (environment or {}), stdout=subprocess.PIPE, check=True).stdout


def write_onnx(name, batch, path):
    import torch

    with shared_randomness(torch):
        model, x = model_and_input(torch, name, batch)
    torch.onnx.export(model, (x,), path, dynamo=False, opset_version=20)


def engine(start, name, batch, threads):
    """The export has a process of its own, so that PyTorch does not count towards the engine's memory."""
    path = EXPORTS / f"{name} {batch}.onnx"
    sources = [Path(module.__file__) for module in (vision, sequences, sys.modules[__name__])]
    if not path.exists() or path.stat().st_mtime < max(source.stat().st_mtime for source in sources):
        EXPORTS.mkdir(parents=True, exist_ok=True)
        in_a_new_process(write_onnx, name, batch, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return start(str(path), [example(name, batch)], threads)


def training(t, name, compiles=True):
    build, draw, optimizer = TRAINED[name]
    model, (x, labels) = build(t), draw(t)
    optimizer = getattr(t.optim, optimizer)(
        model.parameters(), lr=1e-4, **{"momentum": 0.9} if optimizer == "SGD" else {}
    )

    def loss_of(x, labels):
        return classification_loss(t, model, x, labels)

    # Our optimizers are fused as they are, and PyTorch's become so by compiling.
    update = t.compile(optimizer.step) if compiles and t.__name__ == "torch" else optimizer.step
    loss_of = t.compile(loss_of) if compiles else loss_of
    return settled(training_step(optimizer, lambda: loss_of(x, labels), update))


def time_first_result(framework):
    t = importlib.import_module(framework)
    model, x = model_and_input(t, "ResNet-50", 1)
    started = time.perf_counter()
    with t.no_grad():
        t.compile(model)(x)
    print(json.dumps({"seconds": time.perf_counter() - started}))


def first_result(t, is_warm):
    def run(folder):
        caches = {"EVENFLAME_CACHE_DIR": f"{folder}/ours", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/theirs"}
        return json.loads(in_a_new_process(time_first_result, t.__name__, environment=caches))

    def cold():
        with tempfile.TemporaryDirectory() as folder:
            return run(folder)

    if not is_warm:
        return cold
    kept = tempfile.TemporaryDirectory()
    run(kept.name)
    return lambda: run(kept.name)


def _inference_rows(name, batch):
    shape = "x".join(map(str, (batch, *MODELS[name][1])))
    peers = {side: partial(engine, start, name, batch) for side, start in ENGINES.items()}
    peers["torch.compile"] = on("torch", partial(inference, name=name, batch=batch, compiles=True))
    setup = partial(inference, name=name, batch=batch)
    has_images = len(MODELS[name][1]) == 3
    yield Workload(
        f"compiled {name}, {shape}", setup, peer_setups=peers, group="compiled inference", has_images=has_images
    )
    setup = partial(exported, name=name, batch=batch)
    peers = {"weights as inputs": on("evenflame", partial(setup, weights_are_inputs=True))}
    yield Workload(f"exported {name}, {shape}", setup, peers=(), peer_setups=peers, group="constant weights")


def _training_rows(name):
    setup = partial(training, name=name)
    peers = {"evenflame eager": on("evenflame", partial(setup, compiles=False))}
    yield Workload(f"compiled against eager step, {name}", setup, 1.1, (), peers, group="compiling a training step")
    peers = {"torch.compile": on("torch", setup)}
    yield Workload(
        f"compiled training step, {name}",
        setup,
        1.1,
        (),
        peers,
        group="compiled training",
        has_images=TRAINED[name][0] is vision.resnet18,
    )


WORKLOADS = [
    *(row for name in MODELS for batch in (1, 100 if name == "MLP" else 16) for row in _inference_rows(name, batch)),
    *(row for name in TRAINED for row in _training_rows(name)),
    *(
        Workload(
            f"first compiled ResNet-50 result, {'warm' if is_warm else 'cold'} cache",
            partial(first_result, is_warm=is_warm),
            target=4,
            self_timed=True,
            group="compiling",
        )
        for is_warm in (False, True)
    ),
    Workload(
        "memory of compiled ResNet-50, 1x3x224x224 (times less, not faster)",
        partial(inference, name="ResNet-50", batch=1),
        judged_by="peak",
        peers=(),
        peer_setups={"onnxruntime": partial(engine, ENGINES["onnxruntime"], "ResNet-50", 1)},
        memory=True,
        group="compiling",
    ),
]

if __name__ == "__main__":
    {"write_onnx": write_onnx, "time_first_result": time_first_result}[sys.argv[1]](*sys.argv[2:])
