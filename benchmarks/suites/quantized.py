"""Int8 models beside our own float32 and beside ONNX Runtime's int8, from its own quantizer or the published file."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.engines import onnxruntime
from benchmarks.models import vision
from benchmarks.suites import compiled, onnx_files
from benchmarks.suites.compiled import EXPORTS, example, model_and_input, on, settled
from benchmarks.suites.onnx_files import MINILM, downloaded, tokens
from benchmarks.workload import Workload

DYNAMIC_MINILM = MINILM[0], "onnx/model_quantized.onnx"
RESNET = "ResNet-50"
TOLERANCE = 0.25
"""Each side rounds its activations to bytes in its own way. `python -m benchmarks.int8_quality` measures the loss."""


def our_resnet(t, batch):
    model, x = model_and_input(t, RESNET, batch)
    fast = t.compile(t.quantization.quantize(model, [x]))
    return settled(lambda: fast(x))


def our_minilm(t, inputs):
    given = tuple(map(t.tensor, inputs))
    fast = t.compile(t.quantization.quantize(t.onnx.load(downloaded(MINILM)), [given], dynamic_shapes={}))
    return settled(lambda: fast(*given))


def write_qdq_resnet(batch, path):
    """With uint8 activations and per-channel int8 weights, which is ONNX Runtime's fastest form on x86."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    import onnx

    compiled.write_onnx(RESNET, batch, path)
    feeds = iter([{onnx.load(path).graph.input[0].name: example(RESNET, int(batch))}])
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    quantization.quantize_static(path, path, Samples(), per_channel=True, activation_type=quantization.QuantType.QUInt8)


def qdq_resnet(batch):
    path = EXPORTS / f"{RESNET} {batch} QDQ.onnx"
    if not path.exists() or path.stat().st_mtime < Path(vision.__file__).stat().st_mtime:
        EXPORTS.mkdir(parents=True, exist_ok=True)
        part = path.with_suffix(".part.onnx")
        subprocess.run([sys.executable, "-m", __spec__.name, str(batch), part], stdout=subprocess.PIPE, check=True)
        part.replace(path)
    return str(path)


def our_file(t, find, inputs):
    model, given = t.onnx.load(find()), list(map(t.tensor, inputs()))
    return settled(lambda: model(*given))


def rows(name, ours, in_floats, find_file, inputs):
    peer = {"onnxruntime": lambda threads: onnxruntime(find_file(), inputs(), threads)}
    row = partial(Workload, peers=(), tolerance=TOLERANCE)
    floats = {"evenflame float32": on("evenflame", in_floats)}
    yield row(f"int8 against float32, {name}", ours, 2, peer_setups=floats, group="int8 against float32")
    yield row(f"int8 {name}", ours, 0.9, peer_setups=peer, group="int8")
    from_file = partial(our_file, find=find_file, inputs=inputs)
    yield row(f"int8 ONNX file, {name}", from_file, 0.9, peer_setups=peer, group="int8")


def resnet_rows(batch):
    in_floats = partial(compiled.inference, name=RESNET, batch=batch)
    name, ours = f"{RESNET}, {batch}x3x224x224", partial(our_resnet, batch=batch)
    return rows(name, ours, in_floats, partial(qdq_resnet, batch), lambda: [example(RESNET, batch)])


def minilm_rows(batch, length):
    inputs = tokens(batch, length)
    ours, in_floats = partial(our_minilm, inputs=inputs), partial(onnx_files.ours, model=MINILM, inputs=inputs)
    return rows(f"MiniLM, {batch}x{length}", ours, in_floats, partial(downloaded, DYNAMIC_MINILM), lambda: inputs)


WORKLOADS = [*resnet_rows(1), *resnet_rows(16), *minilm_rows(1, 128), *minilm_rows(32, 128)]

if __name__ == "__main__":
    write_qdq_resnet(*sys.argv[1:])
