"""Operators that take another way when their operands are large, or when they need no gradient."""

import numpy as np
import pytest

import evenflame as ef
from evenflame.nn import functional as F


def values(*shape):
    return ef.tensor(np.random.default_rng(0).standard_normal(shape, np.float32))


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("shape", [(), (1,), (1000,), (7, 100), (50, 3), (3, 1, 4, 33), (2, 0, 3)])
def test_nonzero_agrees_with_numpy(shape, density):
    truths = np.asarray(np.random.default_rng(0).random(shape) < density)
    assert ef.tensor(truths).nonzero().numpy().tolist() == np.argwhere(truths).tolist()
    found = ef.tensor(truths).nonzero(as_tuple=True)
    assert [x.tolist() for x in found] == [x.tolist() for x in np.atleast_1d(truths).nonzero()]


@pytest.mark.parametrize(("size", "step"), [(5, 1), (5, 2), (3, 4)])
def test_the_gradient_of_windows_has_the_bits_of_a_scatter(size, step):
    x = values(300, 40).requires_grad_()
    windows = x.unfold(0, size, step)
    upstream = values(*windows.shape)
    (passes,) = ef.autograd.grad(windows, x, upstream, retain_graph=True)
    (scattered,) = ef.autograd.grad(windows, x, upstream.requires_grad_(), create_graph=True)
    assert ef.digest(passes) == ef.digest(scattered)


def test_fold_and_pdist_have_the_same_bits_without_a_gradient():
    settings = {"kernel_size": (3, 2), "dilation": (1, 2), "padding": 1, "stride": (2, 1)}
    patches = F.unfold(values(2, 4, 30, 31), **settings).sin()
    for call, x in [(lambda x: F.fold(x, (30, 31), **settings), patches), (ef.pdist, values(37, 5))]:
        assert ef.digest(call(x)) == ef.digest(call(x.clone().requires_grad_()))


@pytest.mark.parametrize("length", [34, 210, 945, 4096])
def test_one_line_has_the_spectrum_that_it_has_among_many(length):
    x = values(9, length)
    for transform in (ef.fft.fft, ef.fft.rfft, ef.fft.irfft):
        assert ef.digest(transform(x[:1])) == ef.digest(transform(x)[:1])
    np.testing.assert_allclose(ef.fft.rfft(x[0]).numpy(), np.fft.rfft(x[0].double().numpy()), atol=1e-3)


def test_nested_lists():
    assert ef.tensor([(1, 2.5), [3, 4]]).tolist() == [[1, 2.5], [3, 4]]
    assert ef.tensor([[2**62 + 1]]).item() == 2**62 + 1
    with pytest.raises(ValueError, match="one length"):
        ef.tensor([[1, 2, 3], [4], [5, 6]])
    with pytest.raises(RuntimeError, match="64 bits"):
        ef.tensor([2**64])
    endless = []
    endless += [endless, endless]
    with pytest.raises(ValueError, match="nested"):
        ef.tensor(endless)
