"""Real models, after ONNX Runtime's optimizers and quantizers have rewritten them here."""

import numpy as np
import onnx
import pytest

import evenflame as ef
from benchmarks.models.vision import mobilenet_v2
from benchmarks.onnx_tools import rewritten
from benchmarks.suites.onnx_files import KOKORO, MINILM, downloaded, tokens
from tests.onnx.models import floats, on_onnxruntime

pytestmark = pytest.mark.peers


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def check(path, feed, ops, tolerance):
    assert set(ops.split()) <= {node.op_type for node in onnx.load(path).graph.node}
    model = ef.onnx.load(path)
    first = model(**feed)
    # Left to optimize, ONNX Runtime would round the activations of a QDQ file, which the file does not ask for.
    assert relative_error(first.numpy(), on_onnxruntime(path, optimizes=False, **feed)[0]) < tolerance
    assert ef.equal(ef.compile(model)(**{name: ef.tensor(x) for name, x in feed.items()}), first)


# Where activations are rounded to bytes, one last bit can move a byte, so two engines agree only as two quantizers do.
@pytest.mark.parametrize(
    ("steps", "ops", "tolerance"),
    [
        (["fused"], "Attention EmbedLayerNormalization SkipLayerNormalization BiasGelu", 1e-5),
        (["extended"], "LayerNormalization BiasGelu FusedMatMul", 1e-5),
        (["fused", "dynamic int8", "extended"], "QAttention DynamicQuantizeMatMul", 0.1),
        (["4 bits"], "MatMulNBits GatherBlockQuantized", 1e-5),
        (["4 bits, int8 compute"], "MatMulNBits", 0.02),
        (["4 bits, QDQ"], "DequantizeLinear", 1e-5),
    ],
    ids=str,
)
def test_minilm(steps, ops, tolerance, tmp_path):
    ids, _, types = tokens(2, 19)
    feed = {"input_ids": ids, "attention_mask": np.int64(np.arange(19) < [[19], [11]]), "token_type_ids": types}
    check(rewritten(downloaded(MINILM), steps, tmp_path), feed, ops, tolerance)


@pytest.mark.parametrize(
    ("steps", "ops", "tolerance"),
    [
        (["extended"], "FusedConv", 1e-5),
        (["static int8"], "QLinearConv QLinearAdd QLinearGlobalAveragePool QGemm", 0.05),
    ],
    ids=str,
)
def test_mobilenet_as_pytorch_exports_it(steps, ops, tolerance, torch, tmp_path):
    torch.manual_seed(0)
    x, net = floats(1, 3, 64, 64), mobilenet_v2(torch)
    with torch.no_grad():
        for _ in range(30):  # Batch norm learns its statistics, without which the features would fade to nothing.
            net(torch.tensor(x))
    torch.onnx.export(net.eval(), (torch.tensor(x),), tmp_path / "net.onnx", input_names=["x"], dynamo=False)
    check(rewritten(tmp_path / "net.onnx", steps, tmp_path, {"x": x}), {"x": x}, ops, tolerance)


def test_kokoros_quantized_file_loads():
    assert [x.name for x in ef.onnx.InferenceSession(downloaded(KOKORO)).get_inputs()] == [
        "input_ids",
        "style",
        "speed",
    ]
