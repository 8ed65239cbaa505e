"""Quantized files run on the integer kernels, and give what ONNX's reference does."""

import numpy as np
import pytest

import evenflame as ef
from tests.onnx.models import floats, on_the_reference, parse

KINDS = [(left, right) for left in ("uint8", "int8") for right in ("uint8", "int8")]


def draw(kind, *shape):
    limits = np.iinfo(kind)
    return np.asarray(np.random.default_rng([1, *shape]).integers(limits.min, limits.max + 1, shape), kind)


def run(model, **inputs):
    """The result, which compiling must not change, and the names of the kernels."""
    loaded, tensors = ef.onnx.load(model), [ef.tensor(x) for x in inputs.values()]
    result = loaded(*tensors)
    assert ef.equal(ef.compile(loaded)(*tensors), result)
    return result.numpy(), str(ef.compiler.explain(loaded, *tensors))


@pytest.mark.parametrize(("left", "right"), KINDS)
def test_integer_convolutions_are_exact(left, right):
    text = f"""g ({left}[2, 6, 7, 8] x) => (int32[2, 8, ?, ?] y) {{
        y = ConvInteger <group = 2, pads = [1, 0, 2, 1], strides = [2, 1]> (x, w, xz, wz) }}"""
    model, x = parse(text, w=draw(right, 8, 3, 3, 2), xz=draw(left), wz=draw(right)), draw(left, 2, 6, 7, 8)
    result, kernels = run(model, x=x)
    assert "IntegerConvolution" in kernels
    assert np.array_equal(result, on_the_reference(model, x=x)[0])


@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        ((2, 5, 9), (9, 7), (), (7,)),
        ((5, 9), (9, 7), (5,), ()),
        ((9,), (9,), (), ()),
        ((2, 1, 5, 9), (3, 9, 7), (2, 1, 5, 1), (3, 1, 7)),
    ],
)
def test_integer_products_are_exact(a, b, a_zero, b_zero):
    text = f"g (int8{list(a)} a, uint8{list(b)} b) => (int32[] y) {{ y = MatMulInteger (a, b, az, bz) }}"
    a, b, a_zero, b_zero = draw("int8", *a), draw("uint8", *b), draw("int8", *a_zero), draw("uint8", *b_zero)
    result = ef.onnx.load(parse(text, az=a_zero, bz=b_zero))(a, b)
    by_row = a_zero[:, None] if a_zero.ndim == 1 else a_zero
    assert np.array_equal(result.numpy(), (a.astype(np.int64) - by_row) @ (b.astype(np.int64) - b_zero))


@pytest.mark.parametrize(("weight", "is_small"), [(64, True), (-64, True), (65, False), (-65, False)])
def test_only_weights_of_7_bits_use_the_instruction_that_saturates(weight, is_small):
    x, w = np.full((3, 40), 255, np.uint8), np.ones((40, 24), np.int8)
    w[-2:, -1] = weight
    model = ef.onnx.load(parse("g (uint8[n, 40] x) => (int32[n, 24] y) { y = MatMulInteger (x, w) }", w=w))
    assert np.array_equal(model(x).numpy(), x.astype(np.int64) @ w)
    assert ("has_small_weights=True" in str(ef.export.export(model, (ef.tensor(x),)).graph)) == is_small


def test_unsigned_weights_of_7_bits_may_share_a_zero_point_with_others():
    text = """g (uint8[n, 40] x) => (a, b) {
        a = MatMulInteger (x, small, "", z)
        b = MatMulInteger (x, large, "", z) }"""
    x, large = draw("uint8", 3, 40), draw("uint8", 40, 24)
    model = ef.onnx.load(parse(text, small=large // 2, large=large, z=np.uint8(50)))
    for result, weight in zip(model(x), (large // 2, large), strict=True):
        assert np.array_equal(result.numpy(), x @ (weight.astype(np.int64) - 50))
    assert "has_small_weights=True" in str(ef.export.export(model, (ef.tensor(x),)).graph)


@pytest.mark.parametrize("extra", [0.0, -np.inf, np.nan, 3e38, 1e-44])
@pytest.mark.parametrize("gain", [0, 1e-42, 1])
def test_dynamic_quantization_has_the_same_bits_with_a_gradient(gain, extra):
    model = ef.onnx.load(parse("g (float[n, m] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear (x) }"))
    x = floats(40, 500) * np.float32(gain)
    x[7, 3] = extra
    in_steps = model(ef.tensor(x, requires_grad=True))
    assert in_steps[1].requires_grad
    assert ef.digest(model(x)) == ef.digest(in_steps)


QDQ = """g (float[2, 4, 8, 8] x) => (float[2, 5] y) {
    xq = QuantizeLinear (x, s, z)
    xd = DequantizeLinear (xq, s, z)
    wd = DequantizeLinear <axis = 0> (w, ws, wz)
    c = Conv <pads = [1, 1, 1, 1]> (xd, wd, b)
    sum = Add (c, xd)
    cq = QuantizeLinear (sum, s, z)
    cd = DequantizeLinear (cq, s, z)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (cd)
    pq = QuantizeLinear (p, s, z)
    flat = Flatten (pq)
    fd = DequantizeLinear (flat, s, z)
    vd = DequantizeLinear (v, vs)
    y = Gemm <transB = 1> (fd, vd)
}"""


@pytest.mark.parametrize(("left", "right"), KINDS[1:3])
def test_layers_between_conversions_run_on_integers(left, right):
    """Scales are powers of two, so the reference's floats are exact too."""
    weights = {
        "w": draw(right, 4, 4, 3, 3),
        "wz": draw(right, 4),
        "v": draw(right, 5, 64),
        "b": np.float32([1, 0, -1, 2]),
    }
    scales = {"s": np.float32(1 / 16), "ws": 1 / np.float32([512, 1024, 256, 512]), "vs": np.float32(1 / 64)}
    model = parse(QDQ, 21, z=np.array(3 if left == "int8" else 120, left), **weights, **scales)
    result, kernels = run(model, x=(x := floats(2, 4, 8, 8)))
    assert "IntegerConvolution" in kernels
    assert "IntegerLinear" in kernels
    assert np.array_equal(result, on_the_reference(model, x=x)[0])


def test_a_float_file_can_be_quantized():
    text = "g (float[n, m, 16] x) => (float[n, m, 8] y) { p = MatMul (x, w) \n y = Add (p, b) }"
    model = ef.onnx.load(parse(text, w=floats(16, 8), b=floats(8)))
    quantized, x = ef.quantization.quantize(model, [floats(8, 64, 16)]), floats(3, 5, 16)
    assert 0 < (quantized(x=x) - model(x)).norm() / model(x).norm() < 0.02
    assert quantized.w.dtype is ef.int8


@pytest.mark.parametrize(
    ("bits", "block", "terms", "columns", "has_zeros"), [(4, 32, 4400, 70, False), (8, 16, 520, 33, True)]
)
def test_packed_weights_give_the_bits_of_their_floats(bits, block, terms, columns, has_zeros):
    rng, blocks = np.random.default_rng(0), -(-terms // block)
    codes, scales = rng.integers(0, 1 << bits, (columns, blocks, block), np.uint8), floats(columns, blocks)
    zeros = rng.integers(0, 256, (columns, blocks), np.uint8) if has_zeros else np.full((1, 1), 8, np.uint8)
    weight = ((codes - np.float32(zeros[..., None])) * scales[..., None]).reshape(columns, -1)[:, :terms]
    node = f"com.microsoft.MatMulNBits <K = {terms}, N = {columns}, bits = {bits}, block_size = {block}>"
    text = f"g (float[n, {terms}] x) => (y) {{ y = {node} (x, w, s{', z' * has_zeros}) }}"
    packed = codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4
    module = ef.onnx.load(parse(text, domains=["com.microsoft"], w=packed, s=scales, z=zeros))
    x = ef.tensor(floats(200, terms))
    expected = ef.nn.functional.linear(x, ef.tensor(weight))
    for rows in (9, 1, 2, 200):
        assert ef.equal(module(x[:rows]), expected[:rows])
