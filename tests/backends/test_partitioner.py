import random
from xml.etree import ElementTree

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._backends.grouping import in_phases
from evenflame.backends import Backend, Partitioner, Value
from tests.compare import assert_matches
from tests.processes import ROOT, python


class Recorder(Backend):
    """Runs nodes on our own kernels, with its own copy of the constants, so results must keep their bits."""

    name = "recorder"

    def __init__(self, *ops):
        self.ops, self.compiled, self.shapes = ops, [], set()

    def supports(self, node):
        return not self.ops or node.op in self.ops

    def compile(self, subgraph, constants):
        self.compiled.append(([node.op for node in subgraph.nodes], sorted(x.shape for x in constants.values())))
        own = {name: x.clone() for name, x in constants.items()}

        def run(*inputs):
            assert [x.shape for x in inputs] == [x.shape for x in subgraph.inputs]
            self.shapes.add(inputs[0].shape)
            values = own | {value.name: x for value, x in zip(subgraph.inputs, inputs, strict=True)}
            for node in subgraph.nodes:
                results = node.run(*(values[x.name] for x in node.inputs if isinstance(x, Value)))
                values |= {value.name: x for value, x in zip(node.outputs, results, strict=True)}
            return [values[x.name] for x in subgraph.outputs]

        return run


@pytest.fixture(autouse=True)
def inference():
    with ef.no_grad():
        yield


def mlp():
    return nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 4))


def groups(backend):
    return [ops for ops, _ in backend.compiled]


def test_constants_are_given_once_and_again_when_they_change():
    model, x, backend = mlp(), ef.randn(3, 6), Recorder("matmul", "relu")
    foreign = ef.compile(model, backend=backend)
    assert all(ef.equal(foreign(x), model(x)) for _ in range(4))
    first = ["matmul", "relu", "matmul"], [(12,), (12,), (12, 6), (12, 12)]
    assert backend.compiled == [first, (["matmul"], [(4,), (4, 12)])]
    for _ in range(3):
        model[2].weight.add_(1)
        assert ef.equal(foreign(x), model(x))


@pytest.mark.parametrize("keeps", [False, True])
def test_an_onnx_files_initializers_are_constants_until_they_are_overridden(keeps):
    model, x, backend = nn.Linear(6, 4), ef.randn(3, 6), Recorder("matmul")
    file = ef.onnx.export(model, (x,), keep_initializers_as_inputs=keeps).model_proto
    module = ef.onnx.load(file, backend=backend)
    assert all(ef.equal(module(x), model(x)) for _ in range(4))
    assert backend.compiled == [(["matmul"], [(4,), (6, 4)])]
    if keeps:
        assert ef.equal(module(x, bias=model.bias.add_(1)), model(x))
        assert backend.compiled[1:] == [(["matmul"], [(6, 4)])]


def test_explain_and_the_drawing_say_who_runs_what(tmp_path):
    rules = Partitioner(Recorder(), block=["tanh"], min_group_size=2)
    report = ef.compiler.explain(ef.compile(mlp(), backend=rules), ef.randn(3, 6))
    assert report.engines == {"recorder": ["linear", "relu", "linear"], "evenflame": ["tanh", "linear"]}
    report.graph.draw(tmp_path / "model.svg")
    assert {"recorder", "for linear, relu, linear"} <= set(
        ElementTree.parse(tmp_path / "model.svg").getroot().itertext()
    )


def test_a_block_list_may_name_only_operations():
    with pytest.raises(ValueError, match=r"no operation \['linear'\]"):
        Partitioner(Recorder(), block=["max_pool", "convolution", "matmul", "relu", "linear"])


def test_a_path_through_our_kernels_splits_a_group():
    def function(x):
        y = x.exp()
        return (y.tanh() + y) * x.sin()

    backend, x = Recorder("exp", "sin", "add", "mul"), ef.randn(5)
    assert ef.equal(ef.compile(function, backend=backend)(x), function(x))
    assert groups(backend) == [["exp", "sin"], ["add", "mul"]]


@pytest.mark.parametrize("seed", range(20))
def test_groups_are_in_order_and_cannot_be_joined(seed):
    chooser = random.Random(seed)
    sources = {node: chooser.sample(range(node), min(node, chooser.randint(0, 2))) for node in range(40)}
    chosen = {node for node in sources if chooser.random() < 0.6}
    phases = in_phases(list(sources), sources.get, chosen)
    order, ancestors = [node for _, nodes in phases for node in nodes], {}
    for node in order:
        ancestors[node] = set(sources[node]).union(*(ancestors[source] for source in sources[node]))
    assert sorted(order) == list(sources) and all((x in chosen) == flag for flag, nodes in phases for x in nodes)
    for (is_chosen, first), (_, between), (_, last) in zip(phases, phases[1:], phases[2:], strict=False):
        assert not is_chosen or any(x in ancestors[y] and ancestors[x] & {*first} for x in between for y in last)


def test_bounded_shapes_compile_once_and_change_no_result():
    model, backend = mlp(), Recorder()
    foreign = ef.compile(model, backend=Partitioner(backend, max_batch=8, max_length=10))
    for sizes in ((3, 7), (1, 10), (8, 2), (9, 2)):
        assert ef.equal(foreign(x := ef.randn(*sizes, 6)), model(x))
    assert len(backend.compiled) == 1 and backend.shapes == {(8, 10, 6)}


def test_what_mixes_a_bounded_dimension_is_not_padded():
    layer = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True).eval()

    def function(x):
        return layer(x - x.mean(0)).softmax(1).cumsum(1).flatten(0, 1) * 2

    backend = Recorder()
    foreign = ef.compile(function, backend=Partitioner(backend, max_batch=5, max_length=9))
    for sizes in ((3, 7), (1, 1), (2, 2), (4, 6), (1, 3)):
        assert ef.equal(foreign(x := ef.randn(*sizes, 6)), function(x))
    assert any("matmul" in ops for ops in groups(backend))


def test_wrong_results_are_caught():
    class Careless(Recorder):
        def compile(self, subgraph, constants):
            return lambda x: [x[:1]]

    with pytest.raises(RuntimeError, match=r"must return tensors \[float32\[5\]\], but returned \[float32\[1\]\]"):
        ef.compile(ef.exp, backend=Careless())(ef.ones(5))


def test_deterministic_mode_refuses_a_back_end():
    foreign = ef.compile(ef.exp, backend=Recorder())
    foreign(ef.ones(2))
    try:
        ef.use_deterministic_algorithms(True)
        for call in (lambda: foreign(ef.ones(2)), lambda: ef.compile(ef.exp, backend=Recorder())):
            with pytest.raises(RuntimeError, match="recorder back end is not deterministic"):
                call()
        ef.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="not deterministic"):
            foreign(ef.ones(2))
    finally:
        ef.use_deterministic_algorithms(False)


def test_another_package_registers_through_an_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "plugin-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[evenflame.backends]\nplugged = plugin_module:Plugged\n")
    source = "import evenflame as ef\nclass Plugged(ef.backends.Backend):\n"
    source += "    def supports(self, node): return node.op == 'neg'\n"
    source += "    def compile(self, subgraph, constants): return lambda x: [x + 100]\n"
    (tmp_path / "plugin_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert "plugged" in ef.compiler.list_backends()
    assert ef.compile(ef.neg, backend="plugged")(ef.ones(1)).item() == 101


def test_a_missing_library_says_how_to_install_it():
    source = "import sys; sys.modules['onnxruntime'] = None; import evenflame as ef; ef.compile(ef.exp, backend='{}')"
    for name in ("onednn", "onnxruntime"):
        done = python("-c", source.format(name), status=1, cwd=ROOT, EVENFLAME_ONEDNN="no-such-library.so")
        assert f"pip install {'onednn' if name == 'onednn' else 'onnx'}" in done.stderr


@pytest.mark.peers
def test_onnxruntime_runs_all_that_it_has_operators_for():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), ef.randn(2, 5, 8)

    def function(x):
        return layer(x).lgamma().sum(1)

    foreign = ef.compile(function, backend="onnxruntime")
    assert_matches(foreign(x), function(x), 1e-3)
    engines = ef.compiler.explain(foreign, x).engines
    assert engines["evenflame"] == ["lgamma"] and "scaled_dot_product_attention" in engines["onnxruntime"]
