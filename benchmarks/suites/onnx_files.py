"""Real ONNX files beside ONNX Runtime and OpenVINO, and convolutions on oneDNN beside PyTorch's."""

import json
import platform
import subprocess
import sys
import time
from functools import partial

import numpy as np

from benchmarks.calls import on
from benchmarks.engines import ENGINES
from benchmarks.side import peak_bytes
from benchmarks.suites.compiled import settled
from benchmarks.workload import Workload

MINILM = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES, SPOKEN_SENTENCES = 500, 20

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


def prose_lengths(count):
    """In tokens, with a median of 22."""
    return np.random.default_rng(0).lognormal(3.1, 0.55, count).astype(int).clip(3, 128)


# A token is about three phonemes, and each of those is followed by a blank.
VARIED = {
    "MiniLM": (MINILM, lambda: [tokens(1, length) for length in prose_lengths(SENTENCES)]),
    "piper voice": (VOICE, lambda: [phonemes(6 * length + 1) for length in prose_lengths(SPOKEN_SENTENCES)]),
}


def time_sentences(name, side, threads):
    """In a process of its own, so that no length has been seen."""
    model, make_sentences = VARIED[name]
    if side == "evenflame":
        import evenflame as ef

        ef.set_num_threads(int(threads))
        run = ef.onnx.load(downloaded(model))
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(threads)
        session = onnxruntime.InferenceSession(downloaded(model), options)
        names = [x.name for x in session.get_inputs()]

        def run(*inputs):
            return session.run(None, dict(zip(names, inputs, strict=True)))[0]

    sentences, started = make_sentences(), time.perf_counter()
    for sentence in sentences:
        last = run(*sentence)
    seconds, peak = time.perf_counter() - started, peak_bytes()
    print(json.dumps({"seconds": seconds, "peak": peak, "output": last[0, 0].tolist()}))


def sentences(name, side, threads):
    command = [sys.executable, "-m", __spec__.name, name, side, str(threads)]

    def run():
        reply = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        return reply | {"output": np.array(reply["output"])}

    return run


def our_sentences(t, name):
    run = sentences(name, "evenflame", t.get_num_threads())
    run()  # It fills the kernel cache.
    return run


def sentences_row(name, count):
    return Workload(
        f"ONNX {name}, {count} sentences one at a time, first calls included",
        partial(our_sentences, name=name),
        target=0.8,
        peers=(),
        peer_setups={"onnxruntime": partial(sentences, name, "onnxruntime")},
        self_timed=True,
        memory=True,
        group="compiling",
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
    yield Workload(f"oneDNN convolution, {name}", setup, 0.9, group="oneDNN")
    peers = {"our own kernel": on("evenflame", partial(setup, on_onednn=False))}
    yield Workload(f"oneDNN against our kernel, {name}", setup, 0, (), peers, group="oneDNN beside our kernels")


WORKLOADS = [
    *(file_row(f"ONNX MiniLM, {b}x{n}", MINILM, tokens(b, n)) for b, n in ((1, 16), (1, 128), (32, 128))),
    file_row("ONNX piper voice, 120 phonemes", VOICE, phonemes(120)),
    sentences_row("MiniLM", SENTENCES),
    sentences_row("piper voice", SPOKEN_SENTENCES),
    *(row for shape in DILATED if platform.machine() == "x86_64" for row in dilated_rows(shape)),
]

if __name__ == "__main__":
    time_sentences(*sys.argv[1:])
