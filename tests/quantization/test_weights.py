"""`quantize_weights`, `quantize_dynamic`, and their files."""

import copy
import gc
import io
import weakref
from pathlib import Path

import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from evenflame.quantization import QuantizedWeight, load_weights, quantize_dynamic, quantize_weights, save_weights
from tests.table.weight_only import by_the_rule

FIXTURE = Path(__file__).parents[1] / "fixtures" / "quantized_weights_v1.pt"


class ScaledEmbedding(nn.Embedding):
    def forward(self, input):
        return super().forward(input) * 2


class Tiny(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.table = ScaledEmbedding(48, width)
        self.body = nn.Sequential(nn.Linear(width, 32), nn.GELU(), nn.Linear(32, width), nn.LayerNorm(width))
        self.head = nn.Linear(width, 48, bias=False)
        self.head.weight = self.table.weight
        self.register_buffer("offset", ef.linspace(0, 1, width), persistent=False)

    def forward(self, tokens):
        return self.head(self.body(self.table(tokens) + self.offset))


def tiny(bits=4, **options):
    ef.manual_seed(0)
    return quantize_weights(Tiny(), bits=bits, **options)


TOKENS = [[3, 47, 0, 9, 21], [1, 2, 3, 4, 5]]


def relative_error(found, wanted):
    return float((found - wanted).detach().norm() / wanted.detach().norm())


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_are_closer_than_plain_rounding_makes_them(bits):
    ef.manual_seed(0)
    weight = ef.randn(37, 96) * ef.logspace(-12, 12, 37).unsqueeze(1)
    found = QuantizedWeight(weight, bits, 32).dequantize().double().numpy().reshape(-1, 32)
    groups = weight.double().numpy().reshape(-1, 32)
    peaks = np.abs(groups).max(1, keepdims=True)
    step = peaks / (2 ** (bits - 1) - 1)
    plain = np.rint(groups / step) * step
    assert np.linalg.norm((found - groups) / peaks) < 0.95 * np.linalg.norm((plain - groups) / peaks)


@pytest.mark.parametrize("bits", [4, 8])
def test_the_largest_codes_do_not_saturate_and_many_rows_equal_one(bits):
    layer = nn.Linear(64, 16, bias=False)
    nn.init.constant_(layer.weight, 1.0)
    layer.weight.data[::2, 1:] = -1.0  # The highest code, where the rest of the rows have the lowest.
    weight = quantize_weights(layer, bits).quantized_weight
    scales = weight.scales[0].T.float().numpy()
    codes = np.rint(weight.dequantize().numpy() / scales.repeat(32, 1)) + 2 ** (bits - 1)
    x = ef.cat([ef.ones(1, 64), -ef.ones(1, 64), ef.zeros(1, 64), ef.randn(140, 64)])
    wanted = by_the_rule(x.numpy(), codes, scales, np.full(scales.shape, 2 ** (bits - 1)), 32)
    assert np.array_equal(layer(x).numpy(), wanted)
    assert all(np.array_equal(layer(x[row]).numpy(), wanted[row]) for row in (0, 1, 2, 142))


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_bad_input_spoils_its_own_row_only(bad):
    x = ef.ones(3, 64)
    x[1, 40] = bad
    assert tiny().body[0](x).isnan().sum(1).tolist() == [0, 32, 0]


@pytest.mark.parametrize(("bits", "error"), [(4, 0.25), (8, 0.02)])
def test_a_model_shrinks_keeps_its_ties_and_drops_its_floats(bits, error):
    ef.manual_seed(0)
    model, tokens = Tiny(), ef.tensor(TOKENS)
    wanted, storage = model(tokens).detach(), weakref.ref(model.head.weight._storage)
    assert quantize_weights(model, bits) is model
    gc.collect()
    assert storage() is None
    assert model.head.quantized_weight is model.table.quantized_weight
    assert isinstance(model.head, nn.Linear)
    stored = sum(x.nbytes for name, x in model.named_buffers() if name.endswith(("codes", "scales")))
    assert 8 * stored == (bits + 0.5) * (48 * 64 + 2 * 32 * 64)
    assert 0 < relative_error(model(tokens), wanted) < error


def test_skipping_a_weight_skips_its_ties_and_a_second_call_takes_the_rest():
    model = tiny(skip=["head", "body.2.weight"])
    assert [name for name, x in model.named_parameters() if x.ndim == 2] == ["table.weight", "body.2.weight"]
    quantize_weights(model, bits=8)
    assert [x.bits for x in model.modules() if isinstance(x, QuantizedWeight)] == [8, 4, 8]


def test_compiled_exported_copied_and_pickled_models_agree():
    model, tokens, file = tiny().eval(), ef.tensor(TOKENS), io.BytesIO()
    ef.save(model, file)
    graph = io.BytesIO()
    ef.export.save(ef.export.export(model, (tokens,)), graph)
    others = [ef.compile(model), copy.deepcopy(model), ef.load(io.BytesIO(file.getvalue()), weights_only=False)]
    with ef.no_grad():
        for other in (*others, ef.export.load(io.BytesIO(graph.getvalue())).module()):
            assert ef.equal(other(tokens), model(tokens))


@pytest.mark.parametrize("rows", [1, 50])
def test_a_gated_product_overwrites_its_other_factor(rows):
    layers = quantize_weights(nn.ModuleList([nn.Linear(8, 1000), nn.Linear(8, 1000), nn.Linear(1000, 8)]), 4)

    def gated(x):
        return layers[2](nn.functional.silu(layers[0](x)) * layers[1](x))

    x = ef.randn(rows, 8)
    with ef.no_grad():
        assert ef.equal(ef.compile(gated)(x), gated(x))
        assert ef.compiler.explain(gated, x).arena_bytes < 2 * rows * 1000 * 4


def test_gradients_are_those_of_the_dequantized_layer():
    layer = tiny().body[0]
    x, upstream = ef.randn(2, 3, 64, requires_grad=True), ef.randn(2, 3, 32)
    layer(x).backward(upstream)
    ef.testing.assert_close(x.grad, upstream @ layer.weight)
    ef.testing.assert_close(layer.bias.grad, upstream.sum((0, 1)))


def test_converting_a_model_leaves_its_codes_and_scales_alone():
    model = tiny()
    before = ef.digest(model.head.quantized_weight)
    assert model.half()(ef.tensor(TOKENS)).dtype is ef.float16
    assert ef.digest(model.head.quantized_weight) == before


def test_a_file_loads_into_a_model_on_the_meta_device(tmp_path):
    model, tokens = tiny(skip=["body.2"]), ef.tensor(TOKENS)
    save_weights(model, tmp_path / "model.pt")
    for path in (tmp_path / "model.pt", FIXTURE):
        with ef.device("meta"):
            empty = Tiny()
        assert ef.equal(load_weights(empty, path)(tokens), model(tokens))
        assert empty.head.quantized_weight is empty.table.quantized_weight


def test_a_model_that_has_only_weights_still_shows_its_dtype(tmp_path):
    def build():
        return nn.Sequential(nn.Embedding(20, 32), nn.Linear(32, 8, bias=False))

    model = quantize_weights(build()).bfloat16()
    ef.quantization.save_weights(model, tmp_path / "file")
    with ef.device("meta"):
        loaded = build()
    ef.quantization.load_weights(loaded, tmp_path / "file").load_state_dict(model.state_dict())
    assert [(x.dtype, x.numel()) for each in (model, loaded) for x in each.parameters()] == [(ef.bfloat16, 0)] * 2
    assert {key.rpartition(".")[2] for key in model.state_dict()} == {"codes", "scales", "layout"}


def test_what_cannot_work_is_refused_and_changes_nothing(tmp_path):
    model = Tiny()
    model.body[2].weight.data[3, 4] = float("nan")
    for options, message in [
        ({"bits": 3}, "bits must be"),
        ({"group_size": 20}, "group_size must be"),
        ({"skip": ["nose"]}, "skip must list"),
        ({}, r"body\.2\.weight holds an infinity or a NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            quantize_weights(model, **options)
    narrow = Tiny(width=32)
    with pytest.raises(ValueError, match=r"has shape \[48, 64\] in the file"):
        load_weights(narrow, FIXTURE)
    assert not any(isinstance(x, QuantizedWeight) for x in (*model.modules(), *narrow.modules()))

    ef.save({"version": 1}, tmp_path / "other.pt")
    with pytest.raises(ValueError, match="not a file that"):
        load_weights(Tiny(), tmp_path / "other.pt")
    with pytest.raises(RuntimeError, match="layout is"):
        tiny(8).load_state_dict(tiny(4).state_dict())
    with pytest.raises(IndexError, match="index 48"):
        tiny()(ef.tensor([48]))
    with pytest.raises(RuntimeError, match="read-only"):
        tiny().head.weight.zero_()
    with pytest.raises(AttributeError, match="cannot set the weight"):
        tiny().head.weight = nn.Parameter(ef.zeros(48, 64))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_dynamic_recurrent_layers_are_close_and_ignore_their_batch(kind):
    ef.manual_seed(0)
    layer, x = kind(12, 20, num_layers=2, bidirectional=True, batch_first=True), ef.randn(3, 5, 12)
    small = quantize_dynamic(layer)
    assert layer.training and layer.weight_ih_l0.dtype is ef.float32 and small.weight_ih_l0.bits == 8
    assert 0 < relative_error(small(x)[0], layer(x)[0]) < 0.02
    ef.testing.assert_close(small(x)[1], layer(x)[1], rtol=0, atol=0.03)
    packed = nn.utils.rnn.pack_padded_sequence(x, [5, 3, 2], batch_first=True)
    padded, _ = nn.utils.rnn.pad_packed_sequence(small(packed)[0], batch_first=True)
    assert ef.equal(padded[1, :3], small(x[1, :3])[0])


def test_dynamic_quantization_takes_classes_and_names():
    def quantized(spec):
        return [name for name, x in quantize_dynamic(Tiny(), spec).named_modules() if hasattr(x, "quantized_weight")]

    assert quantized({nn.Linear}) == ["body.0", "body.2", "head"]
    assert quantized({"body": ef.quantization.default_dynamic_qconfig, "body.2": None}) == ["body.0"]


class Experts(nn.Module):
    """Marked as transformers marks its own."""

    def __init__(self, is_transposed):
        super().__init__()
        self.has_gate, self.is_transposed = False, is_transposed
        self.up_proj = nn.Parameter(ef.randn(3, 40, 21) if is_transposed else ef.randn(3, 21, 40))

    def forward(self, x):
        matrices = self.up_proj if self.is_transposed else self.up_proj.transpose(-2, -1)
        return nn.functional.grouped_mm(x, matrices, offs=ef.tensor([1, 1, 6], dtype=ef.int32))


@pytest.mark.parametrize("is_transposed", [False, True])
def test_each_expert_is_quantized_as_a_linear_layer_is(is_transposed):
    model, x, file = Experts(is_transposed), ef.randn(6, 40, requires_grad=True), io.BytesIO()
    alone = [QuantizedWeight(matrix.T if is_transposed else matrix, 4, 32) for matrix in model.up_proj]
    wanted = ef.cat([alone[0].linear(x[:1]), alone[2].linear(x[1:])])
    found = quantize_weights(model, bits=4)(x)
    assert ef.equal(found, wanted) and not any(p.numel() for p in model.parameters())
    assert ef.equal(*(ef.autograd.grad(y.square().sum(), x)[0] for y in (found, wanted)))
    assert ef.equal(model.up_proj[2].T if is_transposed else model.up_proj[2], alone[2].dequantize())

    save_weights(model, file)
    with ef.device("meta"):
        empty = Experts(is_transposed)
    for other in (load_weights(empty, io.BytesIO(file.getvalue())), copy.deepcopy(model), ef.compile(model)):
        assert ef.equal(other(x), wanted)
    with pytest.raises(NotImplementedError, match="skip"):
        ef.bmm(ef.ones(3, 1, 40), model.up_proj)
