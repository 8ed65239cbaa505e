"""Real ONNX files beside ONNX Runtime and OpenVINO, and convolutions on oneDNN beside PyTorch's."""

import importlib
import json
import platform
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

from benchmarks.calls import on
from benchmarks.engines import ENGINES
from benchmarks.onnx_tools import rewritten
from benchmarks.side import peak_bytes
from benchmarks.suites.compiled import settled
from benchmarks.workload import Workload

MINILM = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MINILM_INT8 = MINILM[0], "onnx/model_quantized.onnx"
QUANTIZED_TOLERANCE = 0.2  # One last bit can move a byte, and the difference then spreads.
REWRITES = [["fused"], ["fused", "dynamic int8"], ["4 bits"], ["4 bits, int8 compute"]]

# Images, channels in, size, channels out, taps, dilation.
DILATED = [(1, 256, (64, 64), 256, 3, 2), (1, 512, (33, 33), 256, 3, 12), (8, 64, (56, 56), 64, 3, 4)]
DILATED += [(1, 128, (8192,), 128, 7, 12), (1, 32, (24, 32, 32), 32, 3, 2)]


def downloaded(model):
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    return cached if isinstance(cached := try_to_load_from_cache(*model), str) else hf_hub_download(*model)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def phonemes(count):
    """Ids with the voice's blank between them, and no noise."""
    ids = np.random.default_rng(0).integers(14, 60, (1, count)) * (np.arange(count) % 2)
    return [ids, np.array([count]), np.array([0, 1, 0], np.float32)]


def ours(t, model, inputs):
    module, given = t.onnx.load(downloaded(model)), list(map(t.tensor, inputs))
    return settled(lambda: module(*given))


def theirs(start, model, inputs, threads):
    return start(downloaded(model), inputs, threads)


def file_row(name, model, inputs):
    peers = {side: partial(theirs, start, model, inputs) for side, start in ENGINES.items()}
    return Workload(name, partial(ours, model=model, inputs=inputs), 0.95, (), peers, group="compiled inference")


def new_lengths(count, least, most):
    """Each is met once, and the first is a typical one."""
    typical = (least + most) // 2
    return [typical, *np.random.default_rng(0).permutation([n for n in range(least, most) if n != typical])[:count]]


# A token is about three phonemes, and each of those is followed by a blank.
VARIED = {
    "MiniLM": (MINILM, lambda: [tokens(1, length) for length in new_lengths(125, 3, 129)]),
    "int8 MiniLM": (MINILM_INT8, lambda: [tokens(1, length) for length in new_lengths(125, 3, 129)]),
    "piper voice": (VOICE, lambda: [phonemes(6 * length + 1) for length in new_lengths(12, 3, 42)]),
}


def time_sentences(name, side, threads):
    """In a process of its own, so that no length has been seen. One program serves both engines."""
    model, make_sentences = VARIED[name]
    path, (first, *others) = downloaded(model), make_sentences()
    engine = importlib.import_module("evenflame.onnx.runtime" if side == "evenflame" else side)
    options = engine.SessionOptions()
    options.intra_op_num_threads = int(threads)

    def seconds_for(inputs):
        started = time.perf_counter()
        outputs[:] = session.run(None, {x.name: array for x, array in zip(session.get_inputs(), inputs, strict=True)})
        return time.perf_counter() - started

    outputs, started = [], time.perf_counter()
    session = engine.InferenceSession(path, options)
    seconds_for(first)
    start_up = time.perf_counter() - started
    new = np.array([seconds_for(inputs) for inputs in others])
    peak, steady = peak_bytes(), np.array([np.median([seconds_for(x) for _ in range(3)]) for x in others])
    figures = {"start": start_up, "new": new.sum(), "worst": (new / steady).max(), "peak": peak}
    print(json.dumps(figures | {"output": outputs[0][0, 0].tolist()}))


def sentences(name, figure, side, threads):
    command = [sys.executable, "-m", __spec__.name, name, side, str(threads)]

    def run():
        reply = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        if figure == "new":
            print(f"{name} on {side}: the slowest call took {reply['worst']:.1f}x the median", file=sys.stderr)
        return {"seconds": reply[figure], "peak": reply["peak"], "output": np.array(reply["output"])}

    return run


def our_sentences(t, name, figure):
    run = sentences(name, figure, "evenflame", t.get_num_threads())
    run()  # It fills the kernel cache.
    return run


def sentences_row(name, figure, title, target):
    return Workload(
        f"ONNX {name}, {title}",
        partial(our_sentences, name=name, figure=figure),
        target=target,
        peers=(),
        peer_setups={"onnxruntime": partial(sentences, name, figure, "onnxruntime")},
        self_timed=True,
        memory=figure == "new",
        group="ONNX files in use",
        tolerance=QUANTIZED_TOLERANCE if "int8" in name else 1e-3,
    )


def rewritten_minilm(steps, start, inputs, threads):
    with tempfile.TemporaryDirectory() as folder:
        return start(str(rewritten(downloaded(MINILM), steps, folder)), inputs, threads)


def our_session(path, inputs, threads):
    import evenflame as ef

    session = ef.onnx.InferenceSession(path)
    feed = {x.name: array for x, array in zip(session.get_inputs(), inputs, strict=True)}
    return settled(lambda: session.run(None, feed))


def rewritten_row(steps, length):
    def setup(t):
        return rewritten_minilm(steps, our_session, tokens(1, length), t.get_num_threads())

    return Workload(
        f"ONNX rewritten MiniLM, {' then '.join(steps)}, 1x{length}",
        setup,
        peers=(),
        peer_setups={"onnxruntime": partial(rewritten_minilm, steps, ENGINES["onnxruntime"], tokens(1, length))},
        group="ONNX Runtime's own formats",
        tolerance=QUANTIZED_TOLERANCE if "int8" in steps[-1] else 1e-3,
    )


def dilated(t, shape, on_onednn=True):
    images, channels, size, columns, taps, dilation = shape
    layer = getattr(t.nn, f"Conv{len(size)}d")(channels, columns, taps, dilation=dilation, padding="same")
    x = t.randn(images, channels, *size)
    if t.__name__ == "evenflame" and on_onednn:
        layer = t.compile(layer, backend="onednn")
    return settled(t.no_grad()(lambda: layer(x)))


def dilated_rows(shape):
    images, channels, size, columns, taps, dilation = shape
    name = f"{'x'.join(map(str, (images, channels, *size)))} to {columns}, {taps} taps, dilation {dilation}"
    setup = partial(dilated, shape=shape)
    yield Workload(f"oneDNN convolution, {name}", setup, 0.9, group="oneDNN", has_images=len(size) > 1)
    peers = {"our own kernel": on("evenflame", partial(setup, on_onednn=False))}
    yield Workload(f"oneDNN against our kernel, {name}", setup, 0, (), peers, group="oneDNN beside our kernels")


WORKLOADS = [
    *(file_row(f"ONNX MiniLM, {b}x{n}", MINILM, tokens(b, n)) for b, n in ((1, 16), (1, 128), (32, 128))),
    file_row("ONNX piper voice, 120 phonemes", VOICE, phonemes(120)),
    *(sentences_row(name, "new", "every input of a new length", 1.1) for name in VARIED),
    *(sentences_row(name, "start", "load and first result", 0.5) for name in VARIED),
    *(rewritten_row(steps, length) for steps in REWRITES for length in (1, 16, 128)),
    *(row for shape in DILATED if platform.machine() == "x86_64" for row in dilated_rows(shape)),
]

if __name__ == "__main__":
    time_sentences(*sys.argv[1:])
