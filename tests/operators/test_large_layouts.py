"""Paths that kernels take only for large operands in unusual layouts, or for many short lines."""

import numpy as np
import pytest

import evenflame as ef
from evenflame.nn import functional as F

SHAPE = 3, 37, 70
CALLS = {
    "softmax": lambda x, index: x.softmax(1),
    "log_softmax": lambda x, index: x.log_softmax(-1),
    "cumsum": lambda x, index: x.cumsum(0),
    "dropout": lambda x, index: F.dropout(x, 0.3),
    "rand_like": lambda x, index: ef.rand_like(x),
    "scatter": lambda x, index: x.scatter(2, index, x),
    "scatter_add": lambda x, index: x.scatter_add(1, index % 37, x),
    "adaptive_avg_pool1d": lambda x, index: F.adaptive_avg_pool1d(x, 3),
    "mask": lambda x, index: x[index > 30],
    "two indices": lambda x, index: x[:, index[0, :, 0] % 37, index[1, :, 0]],
}


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0)])
@pytest.mark.parametrize("name", CALLS)
def test_a_turned_operand_gives_the_same_bits(name, order):
    ef.manual_seed(0)
    operands, results = (ef.randn(SHAPE), ef.randint(70, SHAPE)), []
    for given in (operands, [x.permute(order).contiguous().permute(order) for x in operands]):
        ef.manual_seed(1)
        results.append(CALLS[name](*given))
    assert ef.equal(*results)


@pytest.mark.parametrize("length", [1, 7, 8, 33, 64, 65])
def test_short_lines_are_sorted_stably(length):
    values = np.random.default_rng(length).choice([-np.inf, -1, -0.0, 0, 2.5, np.nan], (3, 70, length))
    x, expected = ef.tensor(values), np.argsort(values, kind="stable")
    np.testing.assert_array_equal(x.argsort(), expected)
    np.testing.assert_array_equal(x.transpose(0, 2).argsort(0).transpose(0, 2), expected)
    count = -(-length // 4)
    np.testing.assert_array_equal(x.topk(count, largest=False).indices, expected[..., :count])


def test_long_lines_agree_with_numpy():
    values = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    x = ef.tensor(values)
    np.testing.assert_array_equal(x.flip(2), values[..., ::-1])
    np.testing.assert_array_equal(x.cummax(2).values, np.maximum.accumulate(values, 2))
    np.testing.assert_array_equal((x > 0).nonzero(), np.argwhere(values > 0))
    np.testing.assert_array_equal(F.adaptive_max_pool1d(x, 2), values.reshape(3, 37, 2, 35).max(3))
    for offset in (-99, -2, 0, 3, 99):
        np.testing.assert_array_equal(ef.tril_indices(9, 5, offset), np.tril_indices(9, offset, 5))
        np.testing.assert_array_equal(ef.triu_indices(5, 9, offset), np.triu_indices(5, offset, 9))


def test_pooling_a_transposed_sequence():
    x = ef.randn(2, 300, 37).transpose(1, 2)
    pairs = x.contiguous().unflatten(2, (150, 2))
    values, indices = ef.nn.functional.max_pool1d(x, 2, return_indices=True)
    assert ef.equal(values, pairs.amax(3))
    assert ef.equal(indices, pairs.argmax(3) + 2 * ef.arange(150))
    assert ef.equal(ef.nn.functional.avg_pool1d(x, 2), pairs.mean(3))


@pytest.mark.parametrize("shape", [(1, 8, 512), (3, 37, 1536)], ids=str)
def test_sums_of_transposed_rows_that_are_whole_blocks(shape):
    x = ef.randn(shape)

    def sums(x):
        return ef.digest([x.sum((1, 2)), x[0].mean(), x[0].norm(), x.var((1, 2)), (1 + x / 999)[0].prod(), x.sum()])

    assert sums(x.mT.contiguous().mT) == sums(x)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int32", "uint32", "int64", "bool"])
def test_sorting_lines_of_middling_length(dtype):
    for length in (16, 17, 33, 100, 256):
        values = (np.random.default_rng(length).integers(-9, 9, (3, length)) << 27).astype(dtype)
        values += np.random.default_rng(0).integers(0, 2, length).astype(dtype)
        if dtype.startswith("float"):
            values[0, ::5], values[1, ::3] = np.nan, -0.0
        x, wanted = ef.tensor(values), np.argsort(values, kind="stable")
        assert np.array_equal(x.argsort(), wanted)
        assert np.array_equal(x.topk(5, largest=False).indices, wanted[:, :5])
        assert np.array_equal(
            x.argsort(descending=True), (length - 1 - np.argsort(values[:, ::-1], kind="stable"))[:, ::-1]
        )
