"""Where indices repeat, the last write wins and sums run in order, on any number of threads."""

import numpy as np
import pytest

import evenflame as ef
from evenflame.nn import functional as F

PLACES, WRITES, WIDTH = 7, 600, 300
RNG = np.random.default_rng(0)
INDEX, SOURCE = RNG.integers(0, PLACES, WRITES), RNG.random((WRITES, WIDTH), dtype=np.float32)


def everywhere(index, source):
    return index[:, None].expand(source.shape).contiguous()


def gradient_of(read):
    def accumulate(x, index, source):
        return ef.autograd.grad(read(x.requires_grad_(), index, source), x, source)[0]

    return accumulate


def bag_totals(x, index, source):
    return F.embedding_bag(index.argsort(), source, ef.searchsorted(index.msort(), ef.arange(PLACES)), mode="sum")


IN_PLACE_WRITES = {
    "scatter": lambda x, index, source: x.scatter_(0, everywhere(index, source), source),
    "index_put": lambda x, index, source: x.index_put_((index,), source),
    "index_copy": lambda x, index, source: x.index_copy_(0, index, source),
}
IN_PLACE_SUMS = {
    "scatter_add": lambda x, index, source: x.scatter_add_(0, everywhere(index, source), source),
    "scatter_reduce": lambda x, index, source: x.scatter_reduce_(0, everywhere(index, source), source, "sum"),
    "index_put_accumulating": lambda x, index, source: x.index_put_((index,), source, accumulate=True),
    "index_add": lambda x, index, source: x.index_add_(0, index, source),
}
OVERWRITES = IN_PLACE_WRITES | {
    "max_unpool": lambda x, index, source: F.max_unpool1d(source.T, index.expand(WIDTH, -1), 1, None, 0, [WRITES]).T[
        :PLACES
    ]
}
SUMS = IN_PLACE_SUMS | {
    "embedding_bag": bag_totals,
    "gather_gradient": gradient_of(lambda x, index, source: x.gather(0, everywhere(index, source))),
    "indexing_gradient": gradient_of(lambda x, index, source: x[index]),
    "embedding_gradient": gradient_of(lambda x, index, source: F.embedding(index, x)),
}


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("name", OVERWRITES)
def test_the_last_write_wins_and_alone_gets_a_gradient(name, count, threads):
    winners, source = (
        [np.flatnonzero(place == INDEX)[-1] for place in range(PLACES)],
        ef.tensor(SOURCE).requires_grad_(),
    )
    with threads(count):
        result = OVERWRITES[name](ef.zeros(PLACES, WIDTH), ef.tensor(INDEX), source)
        result.sum().backward()
    assert result.tolist() == SOURCE[winners].tolist()
    assert source.grad.tolist() == [[at in winners] * WIDTH for at in range(WRITES)]


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("name", SUMS)
def test_sums_run_in_the_order_of_the_index(name, count, threads):
    expected = np.zeros((PLACES, WIDTH), np.float32)
    for place, row in zip(INDEX, SOURCE, strict=True):
        expected[place] += row
    with threads(count):
        assert SUMS[name](ef.zeros(PLACES, WIDTH), ef.tensor(INDEX), ef.tensor(SOURCE)).tolist() == expected.tolist()


@pytest.mark.parametrize("bad", [PLACES, -PLACES - 1, 1 << 40])
@pytest.mark.parametrize("name", IN_PLACE_WRITES | IN_PLACE_SUMS)
def test_a_bad_last_index_raises_before_anything_is_written(name, bad):
    x, index = ef.zeros(PLACES, WIDTH), ef.tensor([*INDEX[:-1], bad])
    with pytest.raises(RuntimeError if name.startswith("scatter") else IndexError, match=f"index {bad} is out of"):
        (IN_PLACE_WRITES | IN_PLACE_SUMS)[name](x, index, ef.tensor(SOURCE))
    assert not x.any()


@pytest.mark.parametrize("bad", [-1, 4, 1 << 40])
def test_unpooling_refuses_an_index_outside_the_plane(bad):
    with pytest.raises(RuntimeError, match=f"index {bad} is out of range"):
        F.max_unpool1d(ef.ones(1, 2), ef.tensor([[0, bad]]), 2)


def distinct_values(*shape):
    return ef.tensor(np.random.default_rng(1).permutation(np.prod(shape)).reshape(shape) + 1.0)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_overlapping_pool_then_unpool_passes_gradcheck(rank):
    pool = getattr(ef.nn, f"MaxPool{rank}d")(3, 1, return_indices=True)
    unpool = getattr(ef.nn, f"MaxUnpool{rank}d")(3, 1)
    x = distinct_values(1, 1, 6, *[4] * (rank - 1)).requires_grad_()
    indices = pool(x)[1]
    assert indices.unique().numel() < indices.numel(), "the windows must share winners"
    assert ef.autograd.gradcheck(lambda x: unpool(*pool(x)), x)


def test_the_true_size_after_a_dilated_pool_is_a_valid_output_size():
    x = distinct_values(1, 1, 6, 9)
    values, indices = F.max_pool2d(x, 2, 2, dilation=(1, 3), return_indices=True)
    restored = F.max_unpool2d(values, indices, 2, 2, output_size=x.shape)
    assert ef.equal(restored, x * ef.isin(x, values))
    with pytest.raises(ValueError, match="too small"):
        F.max_unpool2d(values, indices, 2, 2, output_size=(6, 4))
