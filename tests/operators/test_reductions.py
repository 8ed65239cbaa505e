"""The order of sums and sorts, which the table's tolerances cannot see."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenflame as ef
from evenflame.nn import functional as F
from tests.table.case import AWKWARD


def draw(*shape):
    return np.random.default_rng(0).random(shape, dtype=np.float32) + np.float32(0.5)


def sum_in_the_promised_order(terms):
    blocks = np.pad(terms, (0, -len(terms) % 512)).reshape(-1, 16, 32)
    lanes = np.zeros_like(blocks[:, 0])
    for turn in range(16):
        lanes = lanes + blocks[:, turn]
    while half := lanes.shape[1] // 2:
        lanes = lanes[:, :half] + lanes[:, half:]
    totals = lanes[:, 0]
    while len(totals) > 1:
        totals = np.pad(totals, (0, len(totals) % 2))
        totals = totals[0::2] + totals[1::2]
    return totals[0]


@pytest.mark.parametrize("length", [1, 7, 33, 512, 1537, 100_003])
def test_sums_follow_the_promised_order(length, threads):
    terms = draw(length, 3)
    expected = [sum_in_the_promised_order(column) for column in terms.T]
    with threads(3):
        assert ef.tensor(terms).sum(0).tolist() == expected
        assert ef.tensor(terms.T.copy()).sum(1).tolist() == expected


def test_long_float32_reductions_stay_accurate():
    terms = draw(2_000_000)
    x, exact = ef.tensor(terms), terms.astype(float)
    assert x.sum().item() == pytest.approx(exact.sum(), rel=3e-7)
    assert x.norm().item() == pytest.approx(np.sqrt((exact * exact).sum()), rel=3e-7)
    assert x.cumsum(0)[-1].item() == pytest.approx(exact.sum(), rel=3e-7)
    assert (x + 3000).var().item() == pytest.approx((terms + np.float32(3000)).astype(float).var(ddof=1), rel=3e-7)
    assert x[0].expand(3000, 3000).sum().item() == pytest.approx(exact[0] * 9e6, rel=1e-6)


@pytest.mark.parametrize("length", [5, 37, 600])
@pytest.mark.parametrize("softmax", [ef.softmax, ef.log_softmax])
def test_masked_padding_changes_no_bit_of_softmax(softmax, length):
    x = ef.tensor(draw(3, length))
    padded = ef.cat([x, ef.full((3, 700), -ef.inf)], 1)
    assert ef.equal(softmax(padded, 1)[:, :length], softmax(x, 1))


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16], ids=str)
def test_a_last_dimension_of_one_changes_no_bit_of_batch_norm(dtype):
    def result_and_gradients(*shape):
        x, weight = ef.tensor(draw(*shape)).to(dtype).requires_grad_(), ef.tensor(draw(5)).requires_grad_()
        result = F.batch_norm(x, None, None, weight, training=True)
        return [ef.digest(part.flatten()) for part in (result, *ef.autograd.grad(result, (x, weight), x * x))]

    assert result_and_gradients(70, 5) == result_and_gradients(70, 5, 1)


def test_cross_entropy_has_the_bits_of_its_definition():
    x, labels = ef.tensor(draw(9, 700)) * 9, ef.arange(9) * 70
    assert ef.equal(F.cross_entropy(x, labels), F.nll_loss(x.log_softmax(1), labels))


def test_an_ignored_sample_may_hold_nan():
    x = ef.tensor([[0.0, 0.0], [ef.nan, 1.0]], requires_grad=True)
    loss = F.cross_entropy(x, ef.tensor([0, -100]))
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2))
    assert x.grad.tolist() == [[-0.5, 0.5], [0, 0]]


@pytest.mark.parametrize("dtype", [ef.float32, ef.float64, ef.bfloat16, ef.int8, ef.int64, ef.bool], ids=str)
@given(length=st.integers(0, 1200), share=st.floats(0, 1), descending=st.booleans())
def test_sort_and_topk_agree_with_a_stable_sort(dtype, length, share, descending):
    pool = np.concatenate([AWKWARD, np.arange(-130, 130, 7.3)])
    x = ef.tensor(np.random.default_rng(length).choice(pool, length)).to(dtype)
    keys = [(value != value, value if value == value else 0) for value in x.tolist()]
    expected, count = sorted(range(length), key=keys.__getitem__, reverse=descending), int(share * share * length)
    assert x.argsort(descending=descending).tolist() == expected
    assert x.topk(count, largest=descending).indices.tolist() == expected[:count]


def test_elements_equal_to_the_median_share_its_gradient():
    x = ef.tensor([-ef.inf, 1.0, -ef.inf], requires_grad=True)
    x.median().backward()
    assert x.grad.tolist() == [0.5, 0, 0.5]


def test_nan_sorts_last_whatever_its_sign():
    x = ef.tensor([0xFFC00001, 0x7F800000, 0x7FC00000], dtype=ef.uint32).view(ef.float32)
    assert x.argsort().tolist() == [1, 0, 2]


X, IMAGES, LABELS = ef.ones(2, 3), ef.ones(1, 2, 4, 4), ef.tensor([0, 1])
REFUSALS = [
    (IndexError, "dimension 2 is out of range", lambda: X.sum(2)),
    (RuntimeError, "more than once", lambda: X.sum((1, -1))),
    (RuntimeError, "mean: expected a floating-point", lambda: LABELS.mean()),
    (IndexError, "empty dimension", lambda: X[:, :0].argmax(1)),
    (RuntimeError, "k=4 is out of range", lambda: X.topk(4)),
    (RuntimeError, "k=0 is out of range", lambda: X.kthvalue(0)),
    (IndexError, "is empty", lambda: X[:0].median(0)),
    (RuntimeError, r"range \[0, 1\]", lambda: X.quantile(1.5)),
    (RuntimeError, "only in its last size", lambda: ef.searchsorted(X, X.T)),
    (RuntimeError, "must not be negative", lambda: X.repeat_interleave(-LABELS, 0)),
    (RuntimeError, "sum of repeats", lambda: X.repeat_interleave(LABELS, 0, output_size=5)),
    (RuntimeError, "bincount: index -1", lambda: (-LABELS).bincount()),
    (RuntimeError, "must be finite", lambda: (X / 0).histc()),
    (RuntimeError, "normalized_shape", lambda: F.layer_norm(X, (2,))),
    (ValueError, "more than 1 value per channel", lambda: F.batch_norm(X[:1], None, None, training=True)),
    (RuntimeError, "do not form 2 groups", lambda: F.group_norm(X, 2)),
    (RuntimeError, "too small", lambda: F.max_pool2d(IMAGES, 5)),
    (RuntimeError, "more than half", lambda: F.avg_pool2d(IMAGES, 2, padding=2)),
    (IndexError, "Target 3 is out of bounds", lambda: F.cross_entropy(X, LABELS * 3)),
    (IndexError, "Target -1 is out of bounds", lambda: F.nll_loss(X, -LABELS)),
    (ValueError, "needs a target of shape", lambda: F.cross_entropy(X, LABELS[:1])),
    (RuntimeError, "must be int64", lambda: F.cross_entropy(X, LABELS.float())),
    (ValueError, "not a valid value for reduction", lambda: F.mse_loss(X, X, reduction="max")),
    (RuntimeError, "between 0 and 1", lambda: F.binary_cross_entropy(X * 2, X)),
    (ValueError, "negative entries", lambda: F.gaussian_nll_loss(X, X, -X)),
    (RuntimeError, "input_lengths must be from 0 to 2", lambda: F.ctc_loss(X, LABELS[1:], [3], [1])),
    (RuntimeError, "index 7 is out of bounds", lambda: F.ctc_loss(X, LABELS[1:] * 7, [2], [1])),
    (IndexError, "index 2 is out of bounds", lambda: F.embedding(LABELS * 2, X)),
    (RuntimeError, "offsets must start at 0", lambda: F.embedding_bag(LABELS, X, LABELS.flip(0))),
    (RuntimeError, "one_hot: index 1", lambda: F.one_hot(LABELS, 1)),
    (ValueError, "either size or scale_factor", lambda: F.interpolate(IMAGES)),
    (NotImplementedError, "no mode 'linear'", lambda: F.interpolate(IMAGES, 3, mode="linear")),
    (RuntimeError, "sizes must be positive", lambda: F.interpolate(IMAGES, scale_factor=0.1)),
    (RuntimeError, "not a grid", lambda: F.grid_sample(IMAGES, IMAGES, align_corners=False)),
]


@pytest.mark.parametrize(("error", "message", "call"), REFUSALS, ids=[message for _, message, _ in REFUSALS])
def test_bad_input_is_refused(error, message, call):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [ef.float32, ef.float16, ef.int64, ef.bool])
def test_ranks_of_long_lines_are_those_of_a_stable_sort(dtype):
    values = np.random.default_rng(0).integers(-40, 40, (300, 4)) * [1, 0.37, 0, 900]
    x = ef.tensor(values).to(dtype)
    if dtype.is_floating_point:
        x[::7, 1] = ef.nan
    order = np.argsort(x.numpy(), 0, kind="stable")
    for k in (1, 2, 150, 299, 300):
        assert x.kthvalue(k, 0).indices.tolist() == order[k - 1].tolist()


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, float("inf")])
@pytest.mark.parametrize(("rows", "columns", "width"), [(101, 270, 37), (9, 3, 300)])
def test_distances_and_their_gradients_are_the_norms_of_differences(rows, columns, width, p):
    x, y = (ef.randn(count, width, dtype=ef.float64, requires_grad=True) for count in (rows, columns))
    y.data[1] = x.data[2]
    upstream = ef.randn(rows, columns, dtype=ef.float64)
    found, wanted = ef.cdist(x, y, p), ef.linalg.vector_norm(x[:, None] - y, p, -1)
    ef.testing.assert_close(*((z, *ef.autograd.grad(z, (x, y), upstream)) for z in (found, wanted)))
    assert ef.equal(ef.cdist(x[5:6], y, p), found[5:6])
    assert ef.equal(ef.pdist(x, p), ef.cdist(x, x, p)[tuple(ef.triu_indices(rows, rows, 1))])
