import io

import onnx
import pytest

import evenflame as ef
from evenflame import nn
from evenflame.nn import functional as F
from tests.onnx import exported_table
from tests.onnx.models import assert_all_match, on_onnxruntime
from tests.table import CASES


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(2, 6, 3, padding=2, dilation=2, groups=2), nn.BatchNorm2d(6), nn.ReLU())
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)
        self.up = nn.ConvTranspose2d(6, 3, 3, stride=2, padding=1, output_padding=1)
        self.down[1].running_var.uniform_(0.5, 2)

    def forward(self, x):
        features = self.down(x)
        y = self.up(self.unpool(*self.pool(features), output_size=features.shape))
        y[:, 0] += 1
        return F.interpolate(y, size=x.shape[2:], mode="bilinear"), F.adaptive_avg_pool2d(y, 3).flatten(1)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(11, 8), nn.Parameter(ef.randn(40, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.gru, self.lstm = nn.GRU(8, 4, 2, bidirectional=True, batch_first=True), nn.LSTM(8, 5, batch_first=True)

    def forward(self, tokens):
        x = self.layer(self.words(tokens) + self.places[: tokens.shape[1]], src_key_padding_mask=tokens == 0)
        states, (_, cell) = self.lstm(self.gru(x)[0])
        return states[:, -1].log_softmax(-1), cell[0]


MODELS = {
    Segmenter: (
        lambda n, m: ef.randn(n, 2, m, 7),
        [0, 2],
        {"Conv", "BatchNormalization", "MaxUnpool", "ConvTranspose"},
    ),
    Reader: (lambda n, m: ef.randint(1, 11, (n, m)), [0, 1], {"GRU", "LSTM"}),
}


def on_our_loader(model, **inputs):
    return ef.onnx.load(model)(**inputs)


@pytest.mark.parametrize(
    ("engine", "opset"),
    [(on_our_loader, None), *(pytest.param(on_onnxruntime, opset, marks=pytest.mark.peers) for opset in (11, 17, 20))],
)
@pytest.mark.parametrize("kind", MODELS)
def test_a_model_exports_with_dynamic_axes(kind, engine, opset, tmp_path):
    model, (draw, axes, ops), path = kind(), MODELS[kind], tmp_path / "model.onnx"
    dynamic = {"x": dict(zip(axes, ("batch", "length"), strict=True))}
    names = {"input_names": ["x"], "output_names": ["y", "z"]}
    ef.onnx.export(model, draw(1, 6), path, **names, dynamic_axes=dynamic, opset_version=opset)
    assert model.training
    onnx.checker.check_model(path, full_check=True)
    assert ops <= {node.op_type for node in onnx.load(path).graph.node}
    assert ef.onnx.load(path).outputs[1].shape[0] == "batch"
    for sizes in ((1, 6), (3, 9), (2, 2)):
        assert_all_match(engine(path, x=(x := draw(*sizes))), model.eval()(x), 1e-4)


def test_weights_can_stay_inputs_or_lie_beside_the_file(tmp_path):
    model, x = nn.Sequential(nn.Linear(30, 20), nn.Tanh()), ef.randn(2, 3, 30)
    ef.onnx.export(model, (x,), tmp_path / "a.onnx", keep_initializers_as_inputs=True, external_data=True)
    module = ef.onnx.load(tmp_path / "a.onnx")
    assert (tmp_path / "a.onnx.data").stat().st_size >= 2400 > (tmp_path / "a.onnx").stat().st_size
    assert ef.equal(module(x), model(x))
    assert ef.equal(module(x, **{"0.weight": model[0].weight.data.mul_(2)}), model(x))
    ef.onnx.export(model, (x,), buffer := io.BytesIO(), export_params=False)
    assert [x.name for x in ef.onnx.load(buffer.getvalue()).inputs] == ["input", "0.weight", "0.bias"]


def test_dynamic_shapes_and_keyword_arguments():
    def scaled(x, *, by):
        return x / x.shape[0] * by

    shapes = {"x": {0: ef.export.Dim("n")}}
    program = ef.onnx.export(scaled, (ef.ones(4),), kwargs={"by": ef.tensor(6.0)}, dynamic_shapes=shapes)
    assert program(ef.ones(3), by=ef.tensor(9.0))[0].tolist() == pytest.approx([3, 3, 3])
    program = ef.onnx.export(scaled, (ef.ones(4), {"by": ef.tensor(6.0)}), dynamo=False)
    assert [x.name for x in program.model_proto.graph.input] == ["x", "by"]


@pytest.mark.parametrize(
    ("function", "options", "kind", "complaint"),
    [
        (lambda x: x.lgamma() + x.erfinv(), {}, NotImplementedError, "lgamma.*erfinv"),
        (lambda x: x if x.sum() > 0 else -x, {}, ef.export.DataDependentError, "needs the values"),
        (
            lambda x: x if len(x) > 5 else -x,
            {"dynamic_axes": {"x": [0]}},
            ef.export.DynamicShapeError,
            "something else",
        ),
        (lambda x: x, {"dynamic_axes": {"z": [0]}}, ValueError, r"names \['z'\]"),
        (lambda x: x, {"output_names": ["x"]}, ValueError, "name of its own"),
        (lambda x: x, {"opset_version": 9}, ValueError, "from 11"),
    ],
    ids=range(6),
)
def test_a_refusal_writes_nothing(function, options, kind, complaint, tmp_path):
    with pytest.raises(kind, match=complaint):
        ef.onnx.export(function, (ef.ones(3),), tmp_path / "model.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.peers
@pytest.mark.parametrize("part", range(4))
def test_the_operator_table_agrees_in_onnxruntime_or_is_listed(part):
    cases = CASES[part::4]
    reasons, errors = exported_table.outcomes(cases)
    assert errors == {}
    listed = exported_table.pinned().keys() & {case.name for case in cases}
    assert reasons.keys() == listed, "run python -m tests.onnx.exported_table"
