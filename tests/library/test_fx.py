"""Symbolic tracing, and graphs as programs to change."""

import collections
import copy
import io
import math
import operator
import pickle
import threading
from pathlib import Path

import pytest

import evenflame as ef
from evenflame import fx, nn
from evenflame.fx.passes.shape_prop import ShapeProp
from evenflame.fx.proxy import TraceError

fx.wrap("len")
Pair = collections.namedtuple("Pair", "left right")


@fx.wrap
def clipped(x):
    return x if x.abs().max() < 3 else x / 2


def network(t):
    class Block(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = t.nn.Sequential(t.nn.Conv2d(3, 3, 1), t.nn.BatchNorm2d(3), t.nn.ReLU())
            self.gain = t.nn.Parameter(t.ones(3, 1, 1))
            self.register_buffer("shift", t.full((1,), 0.5))

        def forward(self, x):
            return self.layers(x) * self.gain.exp() + self.shift

    class Network(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks, self.head = t.nn.ModuleList([Block(), Block()]), t.nn.Linear(3, 2)

        def forward(self, input, scale=2.0):
            batch, channels, _, _ = input.shape
            for block in self.blocks:
                input = input + block(input)
            pooled = input.view(batch, channels, -1)[..., 1:].mean(dim=-1) / math.sqrt(channels)
            return {"scores": t.nn.functional.gelu(self.head(pooled)) * scale, "rest": [-pooled, 2**pooled]}

    return Network()


def same(x, y):
    return ef.digest(x) == ef.digest(y)


def test_a_traced_model_has_the_bits_and_the_parameters_of_the_original():
    model, x = network(ef), ef.randn(4, 3, 2, 2)
    traced = fx.symbolic_trace(model)
    assert type(traced).__name__ == "Network" and set(map(id, traced.parameters())) == set(map(id, model.parameters()))
    with ef.no_grad():
        model.blocks[0].gain.mul_(3)
    for run in (traced, fx.Interpreter(traced).run, ef.compile(traced), fx.symbolic_trace(traced)):
        assert same(run(x), model(x))
    assert same(traced(input=x[:1], scale=3), model(x[:1], 3))
    grads = [ef.autograd.grad(run(x)["scores"].sum(), model.parameters()) for run in (traced, model)]
    assert same(*grads) and math.sqrt.__class__ is len.__class__


@pytest.mark.peers
def test_the_graph_is_pytorchs(torch):
    def listing(t):
        nodes = t.fx.symbolic_trace(network(t)).graph.nodes
        return sorted(
            (node.op, node.name, str(node.args), str(node.kwargs))
            for node in nodes
            if "gain" not in node.name and "exp" not in node.name
        )

    assert listing(ef) == listing(torch)


def test_copies_and_pickles_run_and_are_apart():
    traced, x = fx.symbolic_trace(network(ef)).eval(), ef.randn(4, 3, 2, 2)
    ef.save(traced, file := io.BytesIO())
    file.seek(0)
    for twin in (copy.deepcopy(traced), pickle.loads(pickle.dumps(traced)), ef.load(file, weights_only=False)):
        assert twin.code == traced.code and not twin.training and same(twin(x), traced(x))
        twin.graph.output_node().args = (1,)
        twin.recompile()
        assert twin(x) == 1 != traced(x) and twin.head.weight is not traced.head.weight


def test_a_pickle_of_version_1_runs():
    traced = pickle.loads((Path(__file__).parents[1] / "fixtures" / "fx_graph_module_v1.pickle").read_bytes())
    assert traced(ef.tensor([-1.0, 2.0])).tolist() == [1, 3]


def test_a_long_graph_pickles():
    graph = fx.Graph()
    value = fx.Proxy(graph.placeholder("x"))
    for _ in range(3000):
        value = value + 1
    graph.output(value.node)
    assert pickle.loads(pickle.dumps(fx.GraphModule({}, graph)))(0) == 3000


def test_wrapped_functions_variadic_arguments_and_odd_constants():
    def program(x, *others, mode="floor", **named):
        y = clipped(x) * len(others) + others[0] + named["bias"]
        y[0] = -math.inf
        return Pair(((-2) ** y.to(ef.float64))[1:], ef.tensor([4.0]).div(y, rounding_mode=mode))

    traced, arguments = fx.symbolic_trace(program), (ef.tensor([1.0, 8.0]), 1, 5)
    result = traced(*arguments, bias=2)
    assert type(result) is Pair and same(result, program(*arguments, bias=2))
    assert {clipped, len} <= {node.target for node in traced.graph.nodes} and "len" not in globals()
    traced.graph.eliminate_dead_code()
    assert traced.graph.find_nodes(op="call_function", target=operator.setitem)


def test_names_from_the_model_stay_text():
    name = "a'); raise SystemExit #\n\"b"
    model = nn.Sequential(collections.OrderedDict({name: nn.ReLU(), "class": nn.Tanh()}))
    assert same(fx.symbolic_trace(model)(x := ef.randn(3)), model(x))
    assert fx.symbolic_trace(lambda x: x.format(**{name: name}))("fine") == "fine"


def test_control_flow_is_refused_unless_its_argument_is_concrete():
    def program(pair, negates):
        return -pair["x"] if negates else sum(pair["x"])

    with pytest.raises(TraceError, match="control flow"):
        fx.symbolic_trace(program)
    with pytest.raises(TraceError, match="cannot be iterated"):
        fx.symbolic_trace(program, {"negates": False})
    traced = fx.symbolic_trace(program, {"pair": {"x": fx.PH}, "negates": True})
    assert traced({"x": 2}, True) == -2
    with pytest.raises(AssertionError, match="negates was True"):
        traced({"x": 2}, False)
    assert not nn.modules.module._global_forward_pre_hooks


def test_other_threads_run_their_modules_during_a_trace():
    layer, results = nn.Linear(2, 2), []

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            other = threading.Thread(target=lambda: results.append(layer(ef.ones(2)) * math.sqrt(4)))
            other.start()
            other.join()
            return self.layer(x)

    assert len(fx.symbolic_trace(Model()).graph.nodes) == 3 and type(results[0]) is ef.Tensor


def test_editing_a_graph():
    traced, x = fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Dropout())), ef.randn(5, 2)
    graph = traced.graph
    _, linear, relu, dropout, _ = graph.nodes
    with pytest.raises(RuntimeError, match="still used"):
        graph.erase_node(relu)
    with graph.inserting_after(linear):
        tanh = graph.call_function(ef.tanh, (linear,))
    assert dropout.replace_all_uses_with(tanh) == [graph.output_node()]
    assert graph.eliminate_dead_code() and list(linear.users) == [tanh]
    traced.delete_all_unused_submodules()
    traced.recompile()
    (layer,) = traced.children()
    assert same(traced(x), layer(x).tanh())
    assert (
        str(graph).splitlines()[3]
        == "    %tanh : [num_users=1] = call_function[target=torch.tanh](args = (%_0,), kwargs = {})"
    )
    ShapeProp(traced).propagate(x)
    assert tanh.meta["tensor_meta"].shape == (5, 2)
    linear.prepend(tanh)
    with pytest.raises(RuntimeError, match="before it has been defined"):
        graph.lint()


def test_a_pattern_is_replaced_only_where_its_inner_values_are_not_needed():
    def program(x, y):
        kept = x * y
        return (x * 3 + y) - (y * y + x) + (kept + 1) * kept

    traced = fx.symbolic_trace(program)
    matches = fx.replace_pattern(traced, lambda a, b, c: a * b + c, lambda a, b, c: a + b + c + ef.ones(()))
    assert [match.anchor.name for match in matches] == ["add", "add_1"]
    assert traced(2, 5) == (2 + 3 + 5 + 1) - (5 + 5 + 2 + 1) + 11 * 10
