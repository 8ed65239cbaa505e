import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import evenflame as ef
from evenflame.onnx._operators.resize import _scaled
from tests.onnx.models import assert_all_match, check, floats, on_onnxruntime, parse

WITH_DEFAULT = "g (float[n, 80] x, float[80, 80] w) => (float[n, 80] y) { t = Transpose(w)  y = MatMul(x, t) }"


def test_an_initializer_that_is_an_input_is_constant_until_it_is_given():
    w, other, x = floats(80, 80), floats(80, 80, seed=1), floats(20, 80)
    module = ef.onnx.load(parse(WITH_DEFAULT, w=w))
    assert [str(x) for x in module.inputs] == ["x: float32[n, 80]"] and module.defaults[0].name == "w"
    assert ef.compiler.explain(module, x).packed and not ef.compiler.explain(module, x, w=other).packed
    for _ in range(4):
        assert_all_match(module(x), x @ w.T)
        assert_all_match([module(x, other), module(w=other, x=x)], [x @ other.T] * 2)
        other += 1


def test_bad_calls_name_the_input():
    module, x = ef.onnx.load(parse(WITH_DEFAULT, w=floats(80, 80))), floats(2, 80)
    for kind, complaint, call in [
        (TypeError, r"\['x'\] are missing", lambda: module()),
        (TypeError, "no input 'z'", lambda: module(x, z=x)),
        (TypeError, "both by position and by name", lambda: module(x, x=x)),
        (TypeError, "Convert it to float32", lambda: module(x.astype(float))),
        (ValueError, r"float32\[n, 80\] was given shape \[2, 79\]", lambda: module(x[:, 1:])),
        (NotImplementedError, "keeps the dtypes", lambda: module.half()),
    ]:
        with pytest.raises(kind, match=complaint):
            call()


def test_an_error_names_its_node():
    module = ef.onnx.load(parse("g (int64[n] i) => (float[n] y) { y = Gather(table, i) }", table=floats(5)))
    with pytest.raises(IndexError, match="the Gather node 'y'"):
        module(np.array([5]))


def test_results_are_the_callers_own():
    text = "g (float[100] x) => (float[100] a, float[100] b, float[1, 100] c, float[100] d) {"
    text += "a = Identity(x)  b = Identity(w)  c = Flatten <axis = 0> (w)  d = Identity(a) }"
    module, x = ef.onnx.load(parse(text, w=np.ones(100, np.float32))), ef.ones(100)
    for _ in range(4):
        assert [result.add_(1).sum().item() for result in module(x)] == [200] * 4


def test_shapes_are_computed_while_planning_and_follow_the_input():
    model = parse("""g (float[n, m] x) => (float[m, n] y, int64[2] shape) {
        shape = Shape(x)
        order = Constant <value_ints = [1, 0]> ()
        turned = Gather(shape, order)
        doubled = Add(x, x)
        y = Reshape(doubled, turned)
    }""")
    assert check(model, x=floats(2, 3)).engines == {"evenflame": ["add"]}
    module = ef.onnx.load(model)
    for rows in (*[2] * 4, 5, 2, *range(1, 200)):
        assert module(floats(rows, 3))[0].shape == (3, rows)
    assert [len(stage.plans) for stage, _ in module._program(()).steps] == [1]


def test_what_is_computed_from_a_known_value_is_an_ordinary_tensor():
    model = parse(
        "g (float[2] x) => (float[2] y) { half = Div(w, two)  y = Add(x, half) }", w=floats(2), two=np.array(2, "f")
    )
    assert type(ef.onnx.load(model)(floats(2))) is ef.Tensor
    check(model, x=floats(2))


def test_shapes_may_follow_the_data():
    model = parse("""g (float[n] x) => (float[m] y) {
        zero = Constant <value_float = 0.0> ()
        one = Constant <value_float = 1.0> ()
        positive = Greater(x, zero)
        kept = Compress(x, positive)
        total = ReduceSum <keepdims = 0> (kept)
        steps = Range(zero, total, one)
        y = Mul(steps, total)
    }""")
    module = ef.onnx.load(model)
    for first in (2, 2, 2, 2, 3, -1, 2):
        total = max(first, 0) + 1
        assert module(ef.tensor([first, -5.0, 1.0])).tolist() == [step * total for step in range(total)]


def test_control_flow_sees_the_values_around_it():
    model = parse(
        """g (float[3] x, int64 limit) => (float[3] y, float[k, 3] history) {
        shifted = Add(x, w)
        go = Constant <value = bool {1}> ()
        y, history = Loop (limit, go, x) <
            body = b (int64 i, bool on, float[3] a) => (bool more, float[3] c, float[3] d) {
            total = ReduceSum <keepdims = 0> (a)
            zero = Constant <value_float = 0.0> ()
            more = Identity(on)
            low = Less(total, zero)
            c = If (low) <then_branch = t () => (float[3] z) { z = Add(a, w) },
                          else_branch = e () => (float[3] z) { z = Sub(a, shifted) }>
            d = Identity(a)
        }>
    }""",
        w=np.array([1, 2, 3], np.float32),
    )
    module, x = ef.onnx.load(model), np.array([1, 0, 0], np.float32)
    states = [x]
    for _ in range(12):
        states.append(states[-1] + (np.float32([1, 2, 3]) if states[-1].sum() < 0 else -np.float32([2, 2, 3])))
    assert_all_match(module(x, np.array(12)), [states[-1], np.stack(states[:-1])])
    assert module(x, np.array(0))[1].shape == (0, 3)


def test_functions_take_attributes_and_defaults():
    text = """g (float[4] x) => (float[4] y) { h = own.twice <slope = 0.5> (x)  y = own.twice(h) }
    <domain: "own", opset_import: ["": 18]>
    twice <slope: float = 0.25> (x) => (y) {
        h = LeakyRelu <alpha: float = @slope> (x)
        y = LeakyRelu <alpha: float = @slope> (h)
    }"""
    assert ef.onnx.load(parse(text, domains=["own"]))(ef.tensor([-64.0, 1, 0, -128])).tolist() == [-1, 1, 0, -2]


OLD = {
    "Slice <starts = [1], ends = [-1], axes = [2]> (x)": 7,
    "Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5> (x)": 7,
    "Clip <min = -0.5> (x)": 7,
    "Softmax(x)": 7,
    "Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (x)": 7,
    'Upsample <mode = "linear"> (x, scales)': 9,
    "Resize(x, scales)": 10,
    "Unsqueeze <axes = [0, 5]> (x)": 9,
    "ReduceSum <axes = [1, 3]> (x)": 11,
    "LogSoftmax <axis = 2> (x)": 11,
    "MaxPool <kernel_shape = [2, 3], pads = [1, 0, 0, 2]> (x)": 8,
    "AveragePool <kernel_shape = [3, 2], pads = [2, 0, 1, 1], strides = [2, 2]> (x)": 7,
    "ConvTranspose <pads = [0, 3, 2, 0], strides = [2, 3], dilations = [2, 1]> (x, w)": 7,
}


@pytest.mark.peers
@pytest.mark.parametrize("node", OLD, ids=lambda node: node.split()[0])
def test_old_operator_sets(node):
    constants = {"scales": np.float32([1, 1, 1.5, 2]), "w": floats(3, 2, 2, 3)}
    model = parse(f"g (float[2, 3, 4, 6] x) => (y) {{ y = {node} }}", OLD[node], **constants)
    check(model, on_onnxruntime, x=floats(2, 3, 4, 6))


@pytest.mark.peers
@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("LSTM", 4, "clip = 0.5"),
        ("LSTM", 4, "input_forget = 1"),
        ("GRU", 3, "linear_before_reset = 0"),
        ("RNN", 1, 'activations = ["LeakyRelu", "Relu"], activation_alpha = [0.3]'),
    ],
)
def test_recurrent_layers_with_lengths_and_options(op, gates, options):
    node = f'{op} <hidden_size = 5, direction = "bidirectional", {options}> (x, w, r, b, lengths)'
    weights = {"w": floats(2, 5 * gates, 3), "r": floats(2, 5 * gates, 5) / 2, "b": floats(2, 10 * gates)}
    model = parse(f"g (float[4, 2, 3] x, int32[2] lengths) => (y, h) {{ y, h = {node} }}", **weights)
    check(model, on_onnxruntime, x=floats(4, 2, 3), lengths=np.int32([2, 4]))


def test_a_model_serves_autograd_the_compiler_and_several_threads():
    w = floats(80, 80)
    module, x = ef.onnx.load(parse(WITH_DEFAULT, w=w)), ef.tensor(floats(3, 80))
    expected = ef.digest(module(x).relu())
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: ef.digest(module(x).relu()), range(40))) == {expected}
    assert ef.digest(ef.compile(lambda y: module(y).relu(), fullgraph=True)(x)) == expected
    assert ef.digest(copy.deepcopy(module)(x).relu()) == expected
    module(x.requires_grad_()).sum().backward()
    assert_all_match(x.grad, np.tile(w.sum(0), (3, 1)))


def test_random_operators_follow_the_seed():
    module, x = ef.onnx.load(parse("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }")), ef.ones(4000)
    ef.manual_seed(1)
    draws = [module(x) for _ in range(5)]
    assert len(set(map(ef.digest, draws))) == 5 and abs(draws[4].std() - 1) < 0.1
    ef.manual_seed(1)
    assert ef.equal(module(x), draws[0])


FOREIGN = """g (float[n, 4] x) => (float[n, 4] y) {
    a = ai.onnx.ml.Binarizer <threshold = 0.1> (x)
    b = Add(a, x)
    c = ai.onnx.ml.Normalizer <norm = "L1"> (x)
    d = com.microsoft.BiasGelu(b, bias)
    y = Mul(c, d)
}"""


@pytest.mark.peers
def test_the_fallback_runs_what_we_lack():
    model = parse(FOREIGN, domains=["ai.onnx.ml", "com.microsoft"], bias=floats(4))
    module = ef.onnx.load(model, fallback="onnxruntime")
    for rows in (3, 1):
        assert_all_match(module(floats(rows, 4)), on_onnxruntime(model, x=floats(rows, 4)))
    engines = ef.compiler.explain(module, floats(3, 4)).engines
    assert engines == {"onnxruntime": ["Binarizer", "Normalizer"], "evenflame": ["add+add+gelu+mul"]}
    ef.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="not deterministic"):
            module(floats(3, 4))
    finally:
        ef.use_deterministic_algorithms(False)


@pytest.mark.parametrize("scale", [2, 1 / 3, 0.7, 1 / 41, 1 / 300, 1.1])
def test_a_resized_length_is_the_product_in_float32(scale):
    scale, sizes = np.float32(scale), np.arange(1, 3000)
    assert [_scaled(int(size), float(scale)) for size in sizes] == np.int64(np.float32(sizes) * scale).tolist()


def test_dropping_a_large_model_frees_its_weights():
    model = ef.onnx.load(parse("g (float[n, 2048] x) => (y) { y = MatMul (x, w) }", w=np.ones((2048, 1024), "f")))
    model(floats(3, 2048))
    weight = weakref.ref(model._graph.constants["w"]._storage)
    gc.collect()  # What is left is old, so no collection of young objects can free it by chance.
    del model
    assert weight() is None


DEPTHWISE_THEN_GATHER = """g (float[1, 32, h, w] x, int64[n] at) => (y) {
    first = Conv <group = 32, pads = [1, 1, 1, 1]> (x, mix)
    spread = Conv (first, spread_weight)
    second = Conv <group = 32, pads = [1, 1, 1, 1]> (spread, mix)
    y = Gather <axis = 1> (second, at)
}"""


def model_with_more_launches_on_symbols():
    """For a symbolic size, a launch of its own lists a depthwise convolution's lines."""
    model = parse(DEPTHWISE_THEN_GATHER, mix=floats(32, 1, 3, 3), spread_weight=floats(32, 32, 1, 1))
    return ef.onnx.load(model), floats(1, 32, 20, 24)


def test_a_profiled_run_makes_every_launch():
    model, x = model_with_more_launches_on_symbols()
    expected = model(x, np.int64([3, 5]))
    with ef.compiler.profile() as run:
        result = model(x, np.int64([3, 5]))
    assert ef.equal(result, expected)
    assert {event.node for event in run.events if "depthwise" in event.kernel} == {"Convolution"}


def test_a_failed_launch_raises_its_own_error():
    model, x = model_with_more_launches_on_symbols()
    inputs = ef.tensor(x), ef.tensor([3, 5])
    program = ef.export.export(model, inputs, dynamic_shapes=({2: ef.export.Dim.AUTO}, {}))
    with pytest.raises(IndexError, match="77"):
        program.module()(inputs[0], ef.tensor([3, 77]))
