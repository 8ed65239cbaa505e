"""Exports of what people deploy. Each is right in ONNX Runtime, and keeps its bits when we load it."""

import json
import math
from pathlib import Path

import onnx
import pytest

import evenflame as ef
from evenflame import nn
from evenflame.nn import functional as F
from evenflame.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from evenflame.quantization import quantize, quantize_dynamic, quantize_weights
from tests.onnx.exported_table import without_note
from tests.onnx.models import as_list, assert_all_match, on_onnxruntime

FIXTURE = Path(__file__).with_name("note_version_1.onnx")


def on_our_loader_as_written(model, **inputs):
    return ef.onnx.load(without_note(model))(**inputs)


@pytest.fixture(params=[on_our_loader_as_written, pytest.param(on_onnxruntime, marks=pytest.mark.peers)])
def check(request):
    def run(model, *calls, axes=None, tolerance=1e-4, **options):
        """The first call is the example. Returns the file."""
        names = [f"x{at}" for at in range(len(calls[0]))]
        axes = axes and dict(zip(names, axes, strict=False))
        proto = ef.onnx.export(model, calls[0], input_names=names, dynamic_axes=axes, **options).model_proto
        onnx.checker.check_model(proto, full_check=True)
        loaded = ef.onnx.load(proto)
        for call in calls:
            expected = as_list(model(*call))
            assert ef.digest(as_list(loaded(*call))) == ef.digest(expected)
            assert_all_match(request.param(proto, **dict(zip(names, call, strict=True))), expected, tolerance)
        return proto

    ef.manual_seed(0)
    with ef.no_grad():
        yield run


def ops_of(proto):
    return {node.op_type for node in proto.graph.node}


def written_out(x):
    """GPT-2's GELU, a layer norm and attention, all of which our loader would fuse in another exporter's file."""
    x = 0.5 * x * (1.0 + ef.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * ef.pow(x, 3.0))))
    centred = x - x.mean(-1, keepdim=True)
    x = centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()
    return F.silu((x @ x.mT / math.sqrt(x.shape[0])).softmax(-1) @ x)


def test_formulas_keep_their_own_roundings(check):
    check(written_out, (ef.randn(9, 40),), (ef.randn(21, 40),), axes=[{0: "n"}])


def with_functions_that_onnx_lacks(x):
    """What the fixture was exported from."""
    return F.interpolate(F.scaled_dot_product_attention(x, x, x).expm1(), scale_factor=3, mode="linear")


def test_a_note_of_version_1_is_still_read():
    x = ef.linspace(-1, 1, 7 * 10).view(1, 7, 10)
    assert ef.equal(ef.onnx.load(FIXTURE)(x), expected := with_functions_that_onnx_lacks(x))
    assert not ef.equal(ef.onnx.load(without_note(onnx.load(FIXTURE)))(x), expected)


def test_edited_nodes_run_as_written_and_a_damaged_note_is_named():
    x = ef.randn(5)
    proto = ef.onnx.export(F.silu, (x,)).model_proto
    next(node for node in proto.graph.node if node.op_type == "Sigmoid").op_type = "Tanh"
    assert ef.equal(ef.onnx.load(proto)(x), x * x.tanh())
    for damaged in ("{", "[]", json.dumps({"version": 1, "calls": [{}]})):
        proto.metadata_props[0].value = damaged
        with pytest.raises(ValueError, match="is damaged"):
            ef.onnx.load(proto)


class CachedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.RMSNorm(8), nn.Linear(8, 24)

    def forward(self, x, keys, values, mask):
        query, key, value = self.project(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        past, keys, values = keys.shape[2], ef.cat([keys, key], 2), ef.cat([values, value], 2)
        seen = ef.arange(keys.shape[2]) <= ef.arange(past, keys.shape[2])[:, None]
        if mask.shape[1] != keys.shape[2]:  # As transformers does.
            mask = F.pad(mask, (0, keys.shape[2] - mask.shape[1]))
        y = F.scaled_dot_product_attention(query, keys, values, seen & mask[:, None, None])
        return y.transpose(1, 2).flatten(2), keys, values


def test_a_decoder_with_its_cache(check):
    def call(batch, new, past):
        cache = ef.randn(2, batch, 2, past, 4)
        return ef.randn(batch, new, 8), cache[0], cache[1], ef.ones(batch, past + new, dtype=ef.bool)

    axes = [{0: "batch", 1: "new"}, *[{0: "batch", 2: "past"}] * 2, {0: "batch", 1: "total"}]
    proto = check(CachedAttention().eval(), call(2, 3, 5), call(1, 1, 17), call(3, 6, 0), axes=axes)
    with pytest.raises(IndexError, match="sizes must be related"):
        ef.onnx.load(proto)(*call(2, 3, 5)[:3], ef.ones(2, 1, dtype=ef.bool))


def test_tied_weights_are_written_once(check):
    model = nn.Sequential(nn.Embedding(512, 32), nn.Linear(32, 512, bias=False)).eval()
    model[1].weight = model[0].weight
    assert check(model, (ef.randint(512, (2, 3)),)).ByteSize() < 1.05 * model[0].weight.nbytes
    layer = nn.Linear(128, 128, bias=False)
    assert check(nn.Sequential(layer, layer).eval(), (ef.randn(2, 3, 128),)).ByteSize() < 1.05 * layer.weight.nbytes


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear"])
@pytest.mark.parametrize("factor", [1 / 3, 0.29, 0.5, 3])
def test_a_scale_gives_the_models_length_and_samples(check, mode, factor):
    calls = [(ef.randn(1, 2, length),) for length in (12, 9, 100)]
    check(lambda x: F.interpolate(x, scale_factor=factor, mode=mode), *calls, axes=[{2: "n"}])


def test_pools_whose_window_follows_the_image(check):
    def whole(x):
        return F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x, (x.size(2), x.size(3)))

    def strips(x):
        return F.avg_pool2d(x, (x.size(2), 2)), F.max_pool2d(x, (x.size(2) // 2, x.size(3)))

    calls, axes = [(ef.randn(2, 3, 6, 8),), (ef.randn(2, 3, 11, 5),)], [{2: "height", 3: "width"}]
    assert {"GlobalAveragePool", "GlobalMaxPool"} <= ops_of(check(whole, *calls, axes=axes))
    check(strips, *calls, axes=axes)


def test_an_lstm_with_a_projection(check):
    lstm = nn.LSTM(4, 6, 2, bidirectional=True, proj_size=3).eval()

    def run(x):
        y, (h, c) = lstm(x)
        return y, h, c

    check(run, (ef.randn(5, 2, 4),), (ef.randn(3, 4, 4),), axes=[{0: "steps", 1: "batch"}])


@pytest.mark.parametrize(("kind", "options"), [(nn.GRU, {}), (nn.LSTM, {}), (nn.LSTM, {"proj_size": 3})])
def test_packed_sequences(check, kind, options):
    layers = kind(4, 5, 2, bidirectional=True, **options).eval()

    def run(x, lengths):
        y, last = layers(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return *pad_packed_sequence(y, batch_first=True), *as_list(last)

    calls = (ef.randn(2, 6, 4), ef.tensor([6, 4])), (ef.randn(3, 9, 4), ef.tensor([2, 7, 1]))
    check(run, *calls, axes=[{0: "batch", 1: "steps"}, {0: "batch"}])


def test_masks_and_numbers_that_are_read(check):
    def detect(boxes, scores):
        kept = scores > 0.5
        best = scores[kept].argsort(descending=True)
        return boxes[kept][best].reshape(-1, 2, 2), kept.nonzero(), ef.arange(kept.sum().item() + 1)

    calls = [(ef.randn(n, 4), ef.rand(n) * most) for n, most in ((9, 1), (30, 1), (5, 0.4))]
    check(detect, *calls, axes=[{0: "n"}] * 2)
    with pytest.raises(ef.export.DynamicShapeError, match="with cond"):
        ef.onnx.export(lambda x: x if x[x > 0].shape[0] > 2 else -x, (ef.randn(9),))


def test_branches_and_loops(check):
    layer = nn.Linear(3, 3)

    def run(x):
        y = ef.cond(x.sum() > 0, lambda x: F.silu(layer(x)), lambda x: x / x.shape[0], (x,))
        return ef.while_loop(
            lambda n, y: y.abs().sum() < 50, lambda n, y: (n + 1, ef.hypot(y * 2, x)), (ef.tensor(0), y)
        )

    calls = (ef.rand(2, 3),), (-ef.rand(5, 3) / 2 - 2,), (ef.rand(4, 3) * 900,)
    assert {"If", "Loop"} <= ops_of(check(run, *calls, axes=[{0: "n"}]))


def test_a_model_in_int8(check):
    layers = [
        nn.Conv2d(3, 8, 3, 2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1, groups=2),
    ]
    model = quantize(nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 5)), [ef.randn(8, 3, 10, 10)])
    calls = (ef.randn(2, 3, 10, 10),), (ef.randn(5, 3, 10, 10),)
    assert {"ConvInteger", "MatMulInteger"} <= ops_of(check(model, *calls, axes=[{0: "batch"}], tolerance=0.02))


@pytest.mark.parametrize("bits", [4, 8, None])
def test_a_model_with_quantized_weights(check, bits):
    model = nn.Sequential(nn.Embedding(200, 80), nn.Linear(80, 80), nn.Tanh(), nn.Linear(80, 200, bias=False)).eval()
    model[3].weight = model[0].weight
    small = quantize_weights(model, bits=bits, group_size=32) if bits else quantize_dynamic(model)
    proto = check(small, (ef.randint(200, (2, 3)),), (ef.randint(200, (1, 9)),), axes=[[0, 1]], tolerance=0.02)
    assert "MatMulNBits" in ops_of(proto)
    assert not bits or proto.ByteSize() < 280 * 96 * (bits / 8 + 0.25)


def test_a_vector_becomes_a_diagonal(check):
    check(lambda x: ef.diag_embed(x, offset=1), (ef.randn(2, 3),), (ef.randn(4, 5),), axes=[[0, 1]])


class GuardsHugeInputs(ef.nn.Module):
    """The upsamplers of diffusers have such a branch. Its other side needs terabytes."""

    def __init__(self, when_huge):
        super().__init__()
        self.when_huge = when_huge

    def forward(self, x):
        x = x.T
        return (self.when_huge(x) if x.numel() > 3 << 38 else x) * ef.tensor([2.0])


def test_a_branch_on_a_huge_size_is_judged_without_running_it(tmp_path):
    x, options = ef.randn(3, 1024), {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    ef.onnx.export(GuardsHugeInputs(ef.Tensor.contiguous), (x,), tmp_path / "copies.onnx", **options)
    assert ef.equal(ef.onnx.load(tmp_path / "copies.onnx")(x[:2]), x[:2].T * 2)
    with pytest.raises(ef.export.DynamicShapeError, match="too large to compare"):
        ef.onnx.export(GuardsHugeInputs(ef.neg), (x,), tmp_path / "negates.onnx", **options)
