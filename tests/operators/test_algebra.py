"""Linear algebra, complex numbers and Fourier transforms: what does not fit a row of the table."""

import io

import numpy as np
import pytest

import evenflame as ef
from evenflame import linalg
from evenflame.nn.utils.parametrizations import orthogonal


def awkward_matrices():
    ef.manual_seed(0)
    thin = ef.randn(30, 3, dtype=ef.float64)
    graded = ef.logspace(0, -40, 30, dtype=ef.float64).diag()
    return ef.stack([thin @ thin.T, graded, 0 * graded, 1 + 0 * graded, 1e200 * thin @ thin.T, 1e-200 * thin @ thin.T])


def test_decompositions_hold_for_any_rank_and_scale():
    a = awkward_matrices()
    (u, s, vh), (values, vectors), (q, r) = linalg.svd(a), linalg.eigh(a), linalg.qr(a)
    for product in (u * s[:, None] @ vh, vectors * values[:, None] @ vectors.mT, q @ r):
        assert ((product - a).abs() <= 1e-13 * a.abs().amax((1, 2), keepdim=True)).all()
    for basis in (u, vh, vectors, q):
        assert (basis.mT @ basis - ef.eye(30)).abs().max() < 1e-13


def test_a_singular_matrix_has_the_gradient_of_its_determinant():
    a = ef.tensor([[1.0, 2.0], [2.0, 4.0]], requires_grad=True)
    (determinant := a.det()).backward()
    assert (determinant.item(), a.grad.tolist()) == (0, [[4, -2], [-2, 1]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.inv(ef.stack([ef.eye(2), ef.ones(2, 2)])), linalg.LinAlgError, "singular.*matrix 1"),
        (lambda: linalg.cholesky(-ef.eye(2)), linalg.LinAlgError, "positive-definite"),
        (lambda: linalg.svd(ef.full((2, 2), ef.nan)), linalg.LinAlgError, "non-finite"),
        (lambda: linalg.det(ef.ones(2, 3)), RuntimeError, "square"),
        (lambda: linalg.lu_solve(ef.eye(2), ef.tensor([1, 3]).int(), ef.eye(2)), RuntimeError, "from 1 to 2"),
        (lambda: ef.ones(2, dtype=ef.cfloat).erf(), NotImplementedError, "complex"),
        (lambda: ef.ones(2).mul_(1j), RuntimeError, "can't be cast"),
        (lambda: ef.fft.fft(ef.ones(0)), RuntimeError, "at least one point"),
        (lambda: ef.istft(ef.ones(5, 4, dtype=ef.cfloat), 8, 8, window=ef.hann_window(8)), RuntimeError, "gaps"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("length", [1 << 16, 10007])
def test_long_transforms_are_accurate(length):
    z = ef.randn(length, dtype=ef.cdouble)
    assert np.abs(ef.fft.fft(z, norm="ortho").numpy() - np.fft.fft(z.numpy(), norm="ortho")).max() < 1e-14


def test_complex_tensors_print_promote_and_are_saved():
    z, file = ef.tensor([1 + 2j, -0.5j]), io.BytesIO()
    assert repr(z) == "tensor([1.+2.0000j, -0.-0.5000j])"
    assert [(x * 1j).dtype for x in (z, ef.ones(2).long(), ef.ones(2).double())] == [ef.cfloat, ef.cfloat, ef.cdouble]
    ef.save(z, file)
    assert ef.digest(ef.load(io.BytesIO(file.getvalue()))) == ef.digest(ef.from_numpy(z.numpy())) != ef.digest(z.conj())


@pytest.mark.parametrize("dtype", [ef.cfloat, ef.cdouble], ids=str)
def test_compiled_code_takes_changes_and_returns_complex_tensors(dtype):
    def step(z, w):
        w.mul_(z.T)
        return (z @ w).T.reshape(-1), z[1]

    z, w = ef.randn(2, 3, 3, dtype=dtype)
    eager, compiled = w.clone(), w.clone()
    assert ef.digest([step(z, eager), eager]) == ef.digest([ef.compile(step)(z, compiled), compiled])


@pytest.mark.parametrize(
    ("method", "trivialized"), [("matrix_exp", True), ("cayley", True), ("householder", True), ("householder", False)]
)
def test_an_orthogonal_weight_takes_a_value_and_stays_orthogonal(method, trivialized):
    layer = orthogonal(ef.nn.Linear(5, 3), orthogonal_map=method, use_trivialization=trivialized)
    layer.weight = start = ef.nn.init.orthogonal_(ef.empty(3, 5))
    assert ef.allclose(layer.weight, start, atol=1e-5)
    layer(ef.ones(5)).sum().backward()
    ef.optim.SGD(layer.parameters(), 0.1).step()
    assert ef.allclose(layer.weight @ layer.weight.T, ef.eye(3), atol=1e-5)
    assert not ef.allclose(layer.weight, start, atol=1e-3)
