"""The order in which products are summed, which every path must follow, and the errors of bad calls."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenflame as ef
from evenflame._core import execution
from evenflame._kernels.gemm import blocking
from evenflame._ops.products.primitive import MatMul
from evenflame.nn import functional as F


def short_floats(*shape):
    """With 12 bits each, so that float32 holds a product exactly and NumPy's add is a fused multiply-add."""
    rng = np.random.default_rng(shape)
    return np.ldexp(rng.integers(-2047, 2048, shape), rng.integers(-8, 0, shape)).astype(np.float32)


def in_order(terms):
    total = np.float32(0)
    for term in terms:
        total = total + term
    return total


def in_tree(terms):
    half = 1 << (len(terms) - 1).bit_length() >> 1
    return in_tree(terms[:half]) + in_tree(terms[half:]) if half else terms[0]


def documented_product(left, right):
    terms = [np.outer(column, row) for column, row in zip(left.T, right, strict=True)]
    blocks = [in_order(terms[start : start + 256]) for start in range(0, len(terms), 256)]
    return in_tree([in_order(blocks[start : start + 16]) for start in range(0, len(blocks), 16)])


def layouts(array):
    x = ef.tensor(array)
    return x, x.T.contiguous().T, ef.stack([x, x], 2)[..., 0]


def check_order(rows, depth, columns):
    left, right = short_floats(rows, depth), short_floats(depth, columns)
    expected = documented_product(left, right)
    for x in layouts(left):
        for y in layouts(right):
            np.testing.assert_array_equal((x @ y).numpy(), expected)


@given(st.integers(1, 70), st.integers(1, 600), st.integers(1, 140))
@settings(max_examples=30)
def test_every_layout_sums_in_the_documented_order(rows, depth, columns):
    check_order(rows, depth, columns)


@pytest.mark.parametrize(
    "shape",
    [(1, 21000, 1), (2, 12500, 19), (13, 4100, 70), (7, 20500, 6), (5, 4100, 130), (60, 512, 70), (23, 4400, 70)],
    ids=str,
)
def test_long_sums_join_in_the_documented_order(shape):
    check_order(*shape)


@pytest.mark.parametrize("rows", [1, 3])
def test_threads_that_share_the_terms_of_a_gemv_keep_the_order(rows, threads):
    with threads(2):
        check_order(rows, 1100, 500)


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16, ef.float16], ids=str)
@pytest.mark.parametrize("rows", [1, 3, 13])
def test_streamed_weights_sum_in_the_documented_order(rows, dtype):
    x, weight = (ef.tensor(short_floats(count, 4200 + rows)).to(dtype) for count in (rows, 70))
    expected = ef.tensor(documented_product(x.float().numpy(), weight.float().numpy().T)).to(dtype)
    assert ef.equal(F.linear(x, weight), expected)
    assert ef.equal(ef.compile(lambda x: F.linear(x, weight))(x), expected)


@pytest.mark.parametrize(("depth", "pitch"), [(300, 300), (470, 2048), (820, 2048)])
@pytest.mark.parametrize("count", [1, 3])
def test_streamed_weights_reach_every_column_whatever_their_pitch(depth, pitch, count, threads):
    x, whole, bias = (ef.tensor(short_floats(*shape)).bfloat16() for shape in ((1, depth), (229, pitch), (229,)))
    weight = whole[:, :depth]
    expected = documented_product(x.float().numpy(), weight.float().numpy().T) + bias.float().numpy()
    with threads(count):
        assert ef.equal(F.linear(x, weight, bias), ef.tensor(expected).bfloat16())


def test_a_batch_that_is_read_step_by_step_sums_in_the_documented_order():
    rows, weight = short_floats(9, 4, 300), short_floats(300, 70)
    by_step = ef.tensor(rows).transpose(0, 1) @ ef.tensor(weight)
    expected = documented_product(rows.reshape(36, 300), weight).reshape(9, 4, 70).swapaxes(0, 1)
    np.testing.assert_array_equal(by_step.numpy(), expected)


def test_an_outer_product_starts_from_zero_like_any_sum():
    column, row = ef.tensor([[-1.0], [-1e-30], [3.0]]), ef.tensor([[0.0, 1e-30, 2.0]])
    with_a_zero_term = F.pad(column, (0, 1)) @ F.pad(row, (0, 0, 0, 1))
    assert ef.digest(column @ row) == ef.digest(with_a_zero_term)
    assert not (column @ row)[:2, 0].signbit().any()


def test_cache_size_changes_no_bit(monkeypatch):
    x, y = ef.tensor(short_floats(400, 300)), ef.tensor(short_floats(300, 200))
    expected = ef.digest(x @ y)
    monkeypatch.setattr(blocking, "cache_bytes", lambda level: 1 << 14)
    monkeypatch.setattr(blocking, "_FEWEST_ROWS", 144)
    monkeypatch.setattr(blocking, "_FEWEST_BYTES_OF_SUMS", 0)
    execution.runners.clear()
    assert ef.digest(x @ y) == expected
    execution.runners.clear()


def test_a_million_terms_stay_accurate():
    x = ef.full((1 << 20,), 0.1)
    assert x.dot(x).item() == pytest.approx(float(np.float32(0.1)) ** 2 * (1 << 20), rel=3e-6)


@pytest.mark.parametrize("dtype", [ef.uint8, ef.int16, ef.int32, ef.float16, ef.float64], ids=str)
def test_other_types_give_exact_small_products(dtype):
    rng = np.random.default_rng(0)
    left, right = rng.integers(0, 3, (9, 300)), rng.integers(0, 3, (300, 21))
    x, y = ef.tensor(left).to(dtype), ef.tensor(right).to(dtype)
    expected = ef.tensor(left @ right).to(dtype)
    assert ef.equal(x @ y, expected)
    assert ef.equal(F.linear(x[:1], y.T.contiguous()), expected[:1])


def test_out_may_be_an_operand():
    x = ef.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert ef.mm(x, x, out=x).tolist() == [[7, 10], [15, 22]]
    assert x.addmm_(x, ef.eye(2), alpha=2).tolist() == [[21, 30], [45, 66]]


BAD_CALLS = [
    (lambda t: t.ones(2, 3) @ t.ones(4, 5), RuntimeError, r"matmul.*2x3 and 4x5"),
    (lambda t: t.ones(2, 2, 3) @ t.ones(3, 3, 5), RuntimeError, "do not broadcast"),
    (lambda t: t.ones(2, 3) @ t.ones(3, 5).double(), RuntimeError, "float32 and torch.float64"),
    (lambda t: t.ones(()) @ t.ones(3), RuntimeError, "need a dimension"),
    (lambda t: t.ones(3) @ 2, TypeError, "unsupported operand"),
    (lambda t: t.mm(t.ones(2, 2).bool(), t.ones(2, 2).bool()), NotImplementedError, "bools"),
    (lambda t: t.mm(t.ones(1, 2, 3), t.ones(3, 5)), RuntimeError, r"mm.*\[1, 2, 3\]"),
    (lambda t: t.bmm(t.ones(1, 2, 3), t.ones(2, 3, 5)), RuntimeError, "differ in size"),
    (lambda t: t.dot(t.ones(3), t.ones(4)), RuntimeError, "dot.*3 terms.*expects 4"),
    (lambda t: t.addmm(t.ones(3, 2, 5), t.ones(2, 3), t.ones(3, 5)), RuntimeError, "cannot add"),
    (lambda t: t.nn.functional.linear(t.ones(2, 3), t.ones(5, 4)), RuntimeError, "linear.*2x3 and 4x5"),
    (lambda t: t.nn.functional.linear(t.ones(2, 3), t.ones(5, 3), t.ones(4)), RuntimeError, "linear"),
    (lambda t: t.tensordot(t.ones(2, 3), t.ones(4, 5), 1), RuntimeError, "differ in size"),
    (lambda t: t.einsum("ij,jk", t.ones(2, 3)), RuntimeError, "names 2 operands"),
    (lambda t: t.einsum("ijk", t.ones(2, 3)), RuntimeError, "do not fit"),
    (lambda t: t.einsum("ii", t.ones(2, 3)), RuntimeError, "subscript i has size 3"),
    (lambda t: t.einsum("ij,jk", t.ones(2, 3), t.ones(4, 5)), RuntimeError, "subscript j has size 4"),
    (lambda t: t.einsum("ij->k", t.ones(2, 3)), RuntimeError, "output subscript k"),
    (lambda t: t.einsum("i.j", t.ones(2, 3)), RuntimeError, "letters"),
    (lambda t: t.einsum(t.ones(2), [52]), ValueError, "from 0 to 51"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_calls_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(ef)


@pytest.mark.peers
@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_pytorch_raises_the_same_types(call, error, message, torch):
    with pytest.raises(error):
        call(torch)


class OnPackedWeight(MatMul):
    def lower(self, *arguments, out):
        super().lower(*arguments, out=out, weight_is_constant=True)


@pytest.mark.parametrize("shape", [(1, 300, 500), (20, 100, 1100), (20, 600, 300)], ids=str)
def test_packed_weights_change_no_bit(shape):
    x, layer = ef.tensor(short_floats(*shape[:2])), ef.nn.Linear(*shape[1:]).requires_grad_(False)
    assert ef.equal(OnPackedWeight(transposes_right=True)(x, layer.weight, layer.bias), layer(x))


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16, ef.float64], ids=str)
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize(("terms", "columns"), [(0, 3), (7, 1), (300, 70), (4200, 5)])
def test_each_group_of_a_grouped_product_has_the_bits_of_mm(dtype, is_turned, terms, columns):
    counts = [1, 0, 700, 2, 1, 13]  # 700 rows take several bands, and two rows are in no group.
    x, matrices = ef.randn(sum(counts) + 2, terms).to(dtype), ef.randn(len(counts), terms, columns).to(dtype)
    matrices = matrices.mT.contiguous().mT if is_turned else matrices
    wanted = [rows @ matrix for rows, matrix in zip(x[:-2].split(counts), matrices, strict=True)]
    result = F.grouped_mm(x, matrices, offs=ef.tensor(counts).cumsum(0).int())
    assert ef.equal(result, ef.cat([*wanted, x.new_zeros(2, columns)]))


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16], ids=str)
@pytest.mark.parametrize(("rows", "columns"), [(1, 3), (700, 21)])
def test_each_group_of_terms_has_the_bits_of_mm(dtype, rows, columns):
    counts = [1, 0, 4200, 2, 300]
    x, y = ef.randn(sum(counts), rows).to(dtype).T, ef.randn(sum(counts), columns).to(dtype)
    wanted = [a @ b for a, b in zip(x.split(counts, 1), y.split(counts), strict=True)]
    assert ef.equal(F.grouped_mm(x, y, offs=ef.tensor(counts).cumsum(0).int()), ef.stack(wanted))


@pytest.mark.parametrize("right", [(2, 4, 3), (4, 3)])
@pytest.mark.parametrize(("ends", "bad"), [([-1, 2], 0), ([3, 2], 1), ([2, 5], 1)])
def test_a_grouped_product_checks_its_offsets(right, ends, bad):
    with pytest.raises(RuntimeError, match=rf"offs\[{bad}\]"):
        F.grouped_mm(ef.ones(4, 4), ef.ones(right), offs=ef.tensor(ends, dtype=ef.int32))
