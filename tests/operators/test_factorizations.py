"""Linear algebra at sizes that fill its blocks, and on matrices that are hard for iterations."""

import numpy as np
import pytest

import evenflame as ef
from evenflame import linalg

SHAPES = [(1, 1), (9, 9), (40, 33), (33, 130), (128, 128), (203, 101), (197, 230)]


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def assert_near(found, wanted, scale=1.0):
    np.testing.assert_allclose(np.asarray(found), wanted, rtol=0, atol=2e-12 * scale)


def hard_matrix(kind, size=70):
    x, grades = random(size, size), np.logspace(0, -40, size)
    return {
        "zero": 0 * x,
        "ones": np.ones_like(x),
        "low_rank": x[:, :5] @ x[:5],
        "falling": x * grades * grades[:, None],
        "rising": x * grades[::-1] * grades[::-1, None],
        "shift": np.eye(size, k=1),
        "holes": np.diag(np.arange(size) % 3 * 1.0) + np.eye(size, k=1),
        "orthogonal": np.linalg.qr(x)[0],
        "hilbert": 1 / (1 + np.arange(size) + np.arange(size)[:, None]),
        "huge": x * 1e200,
        "tiny": x * 1e-200,
    }[kind]


HARD = ["zero", "ones", "low_rank", "falling", "rising", "shift", "holes", "orthogonal", "hilbert", "huge", "tiny"]
MATRICES = pytest.mark.parametrize("which", [*SHAPES, *HARD], ids=str)


def matrix_and_scale(which):
    a = hard_matrix(which) if isinstance(which, str) else random(2, *which)
    return a, np.abs(a).max()


@MATRICES
def test_lu_and_qr_give_back_their_matrix(which):
    a, scale = matrix_and_scale(which)
    p, lower, upper = linalg.lu(ef.tensor(a))
    assert_near(p @ lower @ upper, a, scale)
    assert lower.abs().max() <= 1
    for mode in ("reduced", "complete"):
        q, r = linalg.qr(ef.tensor(a), mode)
        assert_near(q @ r, a, scale)
        assert_near(q.mT @ q - ef.eye(q.shape[-1]), 0)


@MATRICES
def test_singular_values_and_vectors(which):
    a, scale = matrix_and_scale(which)
    u, s, vh = linalg.svd(ef.tensor(a))
    size = s.shape[-1]
    assert_near(s, np.linalg.svd(a, compute_uv=False), scale)
    assert_near(u[..., :size] * s.unsqueeze(-2) @ vh[..., :size, :], a, scale)
    for basis in (u, vh):
        assert_near(basis.mT @ basis - ef.eye(basis.shape[-1]), 0)
    assert ef.equal(linalg.svdvals(ef.tensor(a)), s)


@MATRICES
def test_eigenvalues_and_vectors(which):
    a, scale = matrix_and_scale(which)
    a = a[..., : min(a.shape[-2:]), : min(a.shape[-2:])]
    a = a + a.swapaxes(-1, -2)
    values, vectors = linalg.eigh(ef.tensor(a))
    assert_near(values, np.linalg.eigvalsh(a), scale)
    assert_near(vectors * values.unsqueeze(-2) @ vectors.mT, a, scale)
    assert_near(vectors.mT @ vectors - ef.eye(a.shape[-1]), 0)
    assert ef.equal(linalg.eigvalsh(ef.tensor(a)), values)


@pytest.mark.parametrize(("size", "columns"), SHAPES)
def test_solvers(size, columns):
    a, b = random(2, size, size), random(2, size, columns)
    definite = a @ a.swapaxes(1, 2) / size + np.eye(size)
    factor = linalg.cholesky(ef.tensor(definite))
    assert_near(factor, np.linalg.cholesky(definite))
    assert_near(ef.cholesky_solve(ef.tensor(b), factor), np.linalg.solve(definite, b))
    x = linalg.solve(ef.tensor(a), ef.tensor(b))
    assert_near(a @ x.numpy(), b, x.abs().max().item())
    assert ef.equal(linalg.solve(ef.tensor(a[1]), ef.tensor(b[1, :, -1])), x[1, :, -1])
    assert_near(linalg.lstsq(ef.tensor(b), ef.tensor(a)).solution, np.linalg.pinv(b) @ a, 1e3)


def test_failures_are_counted_past_the_first_panel():
    a = ef.eye(200, dtype=ef.float64)
    a[150, 150] = a[199, 199] = 0
    assert linalg.cholesky_ex(a).info == linalg.lu_factor_ex(a).info == 151


@pytest.mark.parametrize("scale", [1e-3, 1, 5])
def test_the_exponential_of_a_symmetric_matrix_is_that_of_its_eigenvalues(scale):
    a = random(140, 140) * scale / 20
    values, vectors = np.linalg.eigh(a + a.T)
    wanted = vectors * np.exp(values) @ vectors.T
    assert_near(linalg.matrix_exp(ef.tensor(a + a.T)), wanted, np.abs(wanted).max())


def test_threads_change_no_bit():
    a, before, digests = ef.tensor(random(310, 290)), ef.get_num_threads(), set()
    try:
        for threads in (1, 3):
            ef.set_num_threads(threads)
            ef._core.execution.runners.clear()
            square = a.mT @ a
            results = *linalg.lu(a), *linalg.qr(a), *linalg.svd(a), *linalg.eigh(square), linalg.cholesky(square)
            digests.add(ef.digest([*results, linalg.inv(square)]))
    finally:
        ef.set_num_threads(before)
    assert len(digests) == 1


@pytest.mark.parametrize(
    "rows", [[[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[1, 0, 3], [4, 0, 6], [7, 0, 8]], [[1, 2, 3], [2, 4, 6], [3, 6, 9]]]
)
def test_the_determinant_has_its_second_derivatives_at_a_singular_matrix(rows):
    def triple_product(A):
        return A[0] @ ef.linalg.cross(A[1], A[2])

    A = ef.tensor(rows, dtype=ef.float64)
    for derivative in (ef.autograd.functional.jacobian, ef.autograd.functional.hessian):
        ef.testing.assert_close(derivative(ef.det, A), derivative(triple_product, A), rtol=0, atol=1e-9)
    ef.testing.assert_close(ef.func.hessian(ef.det)(A), ef.func.hessian(triple_product)(A), rtol=0, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-3, 1, 5])
def test_the_exponential_of_a_large_float32_matrix(scale):
    a = (random(140, 140) * scale / 20).astype(np.float32)
    values, vectors = np.linalg.eigh((a + a.T).astype(np.float64))
    wanted = vectors * np.exp(values) @ vectors.T
    found = linalg.matrix_exp(ef.tensor(a + a.T)).numpy()
    assert np.linalg.norm(found - wanted) < 2e-6 * np.linalg.norm(wanted)


def test_least_squares_in_float32_whatever_the_condition():
    left, right = (np.linalg.qr(random(*shape))[0] for shape in ((90, 40), (40, 40)))
    a = np.stack([left * np.logspace(0, -digits, 40) @ right for digits in (0, 3, 6)]).astype(np.float32)
    b = random(3, 90, 2).astype(np.float32)
    wanted = np.linalg.pinv(a.astype(np.float64)) @ b
    found = linalg.lstsq(ef.tensor(a), ef.tensor(b), driver="gels").solution
    for at in range(3):
        assert np.linalg.norm(found[at].numpy() - wanted[at]) < 1e-7 * np.linalg.norm(wanted[at])
        assert ef.equal(linalg.lstsq(ef.tensor(a[at]), ef.tensor(b[at]), driver="gels").solution, found[at])
    a[:, :, 1] = a[:, :, 0]
    assert linalg.lstsq(ef.tensor(a[0]), ef.tensor(b[0])).rank == 39


def test_inverses_past_the_first_panel():
    a = random(2, 203, 203)
    assert_near(linalg.inv(ef.tensor(a)), np.linalg.inv(a), 100)
    definite = a @ a.swapaxes(1, 2) / 203 + np.eye(203)
    assert_near(ef.cholesky_inverse(linalg.cholesky(ef.tensor(definite))), np.linalg.inv(definite))


@pytest.mark.parametrize("function", [linalg.solve, lambda a, b: linalg.inv(a) @ b, lambda a, b: a.slogdet()[1] * b])
def test_closed_forms_have_second_derivatives(function):
    operands = [ef.tensor(random(*shape), requires_grad=True) for shape in ((3, 3), (3, 2))]
    assert ef.autograd.gradgradcheck(function, operands)
