"""Each pass makes the structure that it should, and the result keeps its bits."""

import sys
import xml.etree.ElementTree as ElementTree

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._compiler.ir.interpreter import interpret
from evenflame._compiler.passes import banding
from evenflame._compiler.passes.pipeline import optimized
from evenflame._compiler.runtime.executable import Executable
from evenflame._compiler.tracing.capture import capture
from evenflame._core.primitive import View
from tests.compiler.models import Attention, Residual, bits, mlp

pytestmark = pytest.mark.usefixtures("inference")


def compiled(function, *inputs):
    graph = capture(lambda *tensors: [function(*tensors)], inputs).graph
    optimized(graph, verify=True)
    executable = Executable(graph)
    assert bits(executable(*inputs)) == bits(interpret(graph, inputs)) == bits(function(*inputs))
    return executable


def computed(executable):
    nodes = executable.graph.nodes
    return [node.primitive.name for node in nodes if not node.is_folded and not isinstance(node.primitive, View)]


def launches(executable):
    return [launch.call.code.name for launch in executable.stages[0].program.plan.launches]


def test_constant_folding():
    weight = ef.randn(4, 4)
    executable = compiled(lambda x: x + (weight @ weight).softmax(0), ef.randn(4, 4))
    assert computed(executable) == ["add"]


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
@pytest.mark.parametrize("budget", [5_000, 30_000, 250_000], ids=["lines", "more_lines", "images"])
def test_banding(stride, dilation, budget, monkeypatch, threads):
    monkeypatch.setattr(banding, "_BYTES_PER_THREAD", budget)
    depthwise = nn.Conv2d(16, 16, 3, stride, dilation, dilation, groups=16)
    block = nn.Sequential(nn.Conv2d(4, 16, 3, padding=1), nn.ReLU(), depthwise, nn.Conv2d(16, 4, 1))
    with threads(1):
        executable = compiled(lambda x: block(x) + x[..., ::stride, ::stride], ef.randn(7, 4, 61, 13))
    assert [name.count(">") for name in computed(executable)] == [2]
    assert launches(executable).count("_depthwise_channels_last") > 1


def test_a_large_fill_is_not_folded():
    assert "Full" in computed(compiled(lambda x: ef.cat([x, ef.ones(1 << 19)]), ef.randn(4)))


def test_dead_code_goes_but_assertions_stay():
    def function(x):
        x.exp().sum()
        ef._assert_async(x > 0, "negative")
        return -x

    executable = compiled(function, ef.ones(4))
    assert computed(executable) == ["gt", "Assert", "neg"]
    with pytest.raises(RuntimeError, match="negative"):
        executable(-ef.ones(4))


def test_common_subexpressions():
    assert computed(compiled(lambda x: x.sum(0) * x.sum(0), ef.randn(3, 4))) == ["Sum", "mul"]
    assert computed(compiled(lambda x: 1 / (x * 0.0) - 1 / (x * -0.0), ef.ones(4)))[0].count("mul") >= 2


def test_simplification():
    executable = compiled(lambda x: -x.T.detach().T.clone().view(12).view(3, 4), ef.randn(3, 4))
    assert [node.primitive.name for node in executable.graph.nodes] == ["neg"]


def test_constant_weights_are_packed_once_and_shared_between_plans():
    layer = nn.Linear(64, 64)
    small, large = (compiled(layer, ef.randn(rows, 64)) for rows in (40, 50))
    assert len(launches(small)) == len(small.stages[0].program.derived) == 1
    assert small.bindings[0].words[-1] == large.bindings[0].words[-1]
    assert not compiled(nn.functional.linear, ef.randn(40, 64), layer.weight).stages[0].program.derived


def test_convolutions_chain_without_transposes():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.MaxPool2d(2), nn.Conv2d(16, 16, 2), nn.Conv2d(16, 16, 2))
    executable = compiled(lambda x: model(x).mean((2, 3)), ef.randn(2, 3, 12, 12))
    assert all(node.results[0].type.is_channels_last for node in executable.graph.nodes[:4])
    assert not any("transpose" in name or "elementwise" in name for name in launches(executable)[:4])


def test_branches_share_one_transpose_and_write_into_their_concatenation():
    branches = [nn.Conv2d(16, 16, 1) for _ in range(3)]
    executable = compiled(lambda x: ef.cat([layer(x) for layer in branches], 1).amax(1), ef.randn(2, 16, 5, 5))
    assert computed(executable)[0] == "Relayout" and len(launches(executable)) == 5


def test_epilogues_take_bias_batch_norm_residual_and_activation():
    names = computed(compiled(Residual().eval(), ef.randn(2, 3, 6, 6)))
    assert names[:2] == ["Convolution+batch_norm_inference+relu", "Convolution+batch_norm_inference+add+relu"]


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16, ef.float16])
def test_fusion_keeps_each_rounding(dtype):
    layer, x = nn.Linear(6, 20).to(dtype), ef.randn(9, 6).to(dtype)
    assert computed(compiled(lambda x: (layer(x) * 1.7 + 0.3).tanh().double(), x)) == ["linear+mul+add+tanh+Convert"]
    assert computed(compiled(lambda x: (x * 1.7 + x) * x.sigmoid(), x)) == ["mul+add+sigmoid+mul"]


def test_elementwise_fusion_stops_at_a_reader_in_between():
    def function(x):
        y = x * 2 + 1
        return y * y.cumsum(0) + 1

    assert [name.count("+") for name in computed(compiled(function, ef.randn(4, 4)))] == [1, 0, 1]


def test_sibling_products_merge():
    names = computed(compiled(Attention(), ef.randint(11, (2, 5))))
    assert sum(name.startswith("linear") for name in names) == 2


def test_the_parts_of_a_concatenation_are_written_in_place():
    executable = compiled(lambda x: ef.cat([x + 1, ef.cat([x * 2, -x], 1)], 1), ef.randn(4, 5))
    assert len(launches(executable)) == 3 and executable.stages[0].program.temporaries_size == 0


def test_attention_writes_its_heads_into_a_concatenation():
    def function(x):
        return ef.cat([nn.functional.scaled_dot_product_attention(y, x, x) for y in (x, -x)], -1)

    stage = compiled(function, ef.randn(2, 3, 9, 8)).stages[0]
    assert "Concat" not in [node and node.primitive.name for node in stage.lowered.launchers]


def test_a_view_of_the_result_is_written_in_place():
    def function(x):
        result = x.new_zeros(1 << 10, 1 << 10)
        result[3, :4] = x * 2
        return result.view(-1)

    executable = compiled(function, ef.randn(4))
    assert len(launches(executable)) == 2 and executable.stages[0].program.temporaries_size == 0


def test_the_arena_reuses_memory():
    report = ef.compiler.explain(nn.Sequential(*(nn.Linear(64, 64) for _ in range(9))), ef.randn(64, 64))
    assert (report.arena_bytes, report.unshared_bytes) == (2 * 64 * 64 * 4, 8 * 64 * 64 * 4)


def test_the_verifier_names_the_node():
    graph = capture(lambda x: [x.exp().sum()], [ef.ones(3)]).graph
    graph.nodes.reverse()
    with pytest.raises(RuntimeError, match=r"node 0 \(Sum\) reads operand 0 before"):
        graph.verify()
    graph.nodes.reverse()
    graph.nodes[0].results[0].type = ef.ones(4)._type
    with pytest.raises(RuntimeError, match=r"node 0 \(exp\) gives \[float32\[3\]\], but is declared"):
        graph.verify()


@pytest.mark.parametrize("hides_graphviz", [False, True])
def test_text_and_drawing(tmp_path, monkeypatch, hides_graphviz):
    if hides_graphviz:
        monkeypatch.setitem(sys.modules, "pygraphviz", None)
    model = mlp()
    model.add_module("<b>&\x01", nn.Linear(4, 2))
    report = ef.compiler.explain(model, ef.randn(30, 6))
    assert "%0: float32[30, 12] = linear+relu(input0, 0.weight, 0.bias" in str(report.graph)
    assert "linear+relu" in report.fused and "0.weight float32[12, 6]" in str(report)
    report.graph.draw(tmp_path / "model.svg")
    texts = list(ElementTree.parse(tmp_path / "model.svg").getroot().itertext())
    assert "linear+relu" in texts and "<b>&?.weight: float32[2, 4]" in texts
    report.graph.draw(tmp_path / "model.dot")
    assert "1 -> 2" in (tmp_path / "model.dot").read_text()


def test_the_profiler_times_each_launch(tmp_path):
    import json

    program, x = ef.export.export(mlp(), (ef.randn(3, 6),)), ef.randn(3, 6)
    expected = bits(program(x))
    with ef.compiler.profile() as run:
        result = program(x)
    assert bits(result) == expected and "linear+relu" in run.table()
    run.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["cat"] for event in events] == ["linear+relu", "linear"] and all(x["dur"] > 0 for x in events)


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + ef.cat([-second, first], -1) * sin


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
@pytest.mark.parametrize("width", [16, 40])
def test_a_rotary_embedding_is_one_launch(dtype, width):
    x, (cos, sin) = ef.randn(2, 5, 3, width).to(dtype), ef.randn(2, 5, width).to(dtype)
    executable = compiled(lambda x, cos: rotated(x.transpose(1, 2), cos, sin), x, cos)
    assert launches(executable) == ["_elementwise"]


@pytest.mark.parametrize(("dtype", "width"), [(ef.float32, 600), (ef.bfloat16, 20)])
@pytest.mark.parametrize("positions", [[4], [6, 0, 6]], ids=str)
def test_a_key_is_rotated_into_its_cache_in_one_launch(dtype, width, positions):
    def write(caches, positions, x, cos):
        x = x.transpose(1, 2)
        caches[0].index_copy_(2, positions, rotated(x, cos, cos.flip(-1).contiguous()))
        caches[1].index_copy_(2, positions, x)

    x, cos = ef.randn(2, len(positions), 3, width).to(dtype), ef.randn(len(positions), width).to(dtype)
    before, positions, fast = ef.randn(2, 2, 3, 7, width).to(dtype), ef.tensor(positions), ef.compile(write)
    eager, caches = ([part.clone() for part in before] for _ in range(2))
    write(eager, positions, x, cos)
    with ef.compiler.profile() as run:
        fast(caches, positions, x, cos)
    assert [event.kernel for event in run.events][-2:] == ["scatter_rows"] * 2 and len(run.events) <= 3
    assert bits(caches) == bits(eager) != bits(list(before))
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        ef.compile(lambda caches, at: write(caches, at + 1 + (at == 4) * 2, -x, cos))(caches, positions)
    assert bits(caches) == bits(eager)


def test_rows_that_are_used_again_are_still_stored():
    def function(cache, positions, x):
        rows = x * 2 + 1
        return cache.index_copy(1, positions, rows) + rows.sum()

    assert "_scatter_rows" in launches(compiled(function, ef.randn(2, 5, 9), ef.tensor([3, 1]), ef.randn(2, 2, 9)))


def test_grouped_keys_are_not_repeated_for_attention_by_matmul():
    def function(query, key, value):
        key, value = (x.repeat_interleave(3, 1) for x in (key, value))
        return (query @ key.transpose(2, 3)).softmax(-1) @ value

    executable = compiled(function, ef.randn(2, 6, 4, 8), *ef.randn(2, 2, 2, 9, 8))
    assert computed(executable) == ["matmul", "softmax", "matmul"]


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * ef.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
@pytest.mark.parametrize("shape", [(1, 1, 576), (3, 7, 19), (2, 5000)])
def test_a_residual_and_its_rms_norm_are_one_launch(dtype, shape):
    weight = ef.randn(shape[-1]).to(dtype)

    def function(x, y):
        total = x + y
        return ef.stack([rms_norm(total, weight), total])

    assert launches(compiled(function, *ef.randn(2, *shape).to(dtype))).count("_lines") == 1
    assert launches(compiled(lambda x: rms_norm(x, weight), ef.randn(shape).to(dtype))) == ["_lines"]


ROW_PROGRAMS = [
    lambda x, y: x / x.sum(-1, keepdim=True),
    lambda x, y: (x - x.mean(-1, keepdim=True)) / (y.exp().sum(-1, keepdim=True) * y[..., :1] + 2).sqrt(),
    lambda x, y: (c := x - x.mean(-1, keepdim=True)) / c.square().mean(-1, keepdim=True).sqrt() + c.flip(0),
    lambda x, y: (t := x * y) * t.softmax(0) * t.sum(-1, keepdim=True),
    lambda x, y: (x > (t := y.abs().mean(-1, keepdim=True))).int() + t.flip(0),
]


@pytest.mark.parametrize("program", ROW_PROGRAMS)
@pytest.mark.parametrize("dtype", [ef.float64, ef.float16])
def test_row_fusion_keeps_bits(program, dtype):
    compiled(program, ef.randn(4, 37).to(dtype), ef.randn(4, 37).to(dtype))


@pytest.mark.parametrize("mask_shape", [None, (4, 9), (2, 1, 4, 9), (6, 4, 9)])
@pytest.mark.parametrize(
    "repeat", [lambda x: x[:, :, None].expand(2, 2, 3, 9, 8).reshape(2, 6, 9, 8), lambda x: x.repeat_interleave(3, 1)]
)
def test_grouped_keys_are_not_repeated(repeat, mask_shape):
    mask = mask_shape and ef.rand(mask_shape) > 0.3

    def function(query, key, value):
        return nn.functional.scaled_dot_product_attention(query, repeat(key), repeat(value), mask)

    executable = compiled(function, ef.randn(2, 6, 4, 8), ef.randn(2, 2, 9, 8), ef.randn(2, 2, 9, 8))
    assert computed(executable) == ["scaled_dot_product_attention"]


def test_a_decoder_keeps_no_copy_of_its_weights():
    layers = [nn.Linear(64, 64) for _ in range(3)]

    def step(x, keeps_keys):
        query, key, value = (layer(x) for layer in layers)
        return nn.functional.scaled_dot_product_attention(query, key, value), key if keeps_keys else None

    assert ef.compiler.explain(step, ef.randn(1, 20, 64), False).packed
    report = ef.compiler.explain(step, ef.randn(1, 20, 64), True)
    assert not report.packed and "Concat" not in report.folded
