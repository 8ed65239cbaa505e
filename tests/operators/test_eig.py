import numpy as np
import pytest

import evenflame as ef

RANDOM = np.random.default_rng(0)
SQUARE, THIN = RANDOM.normal(size=(40, 40)), RANDOM.normal(size=(30, 4))
SCALES = 1e3 ** np.arange(6)
MATRICES = {
    "one element": np.array([[3.0]]),
    "zeros": np.zeros((4, 4)),
    "identity": np.eye(5),
    "rotation": np.array([[0.0, -1], [1, 0]]),
    "cycle": np.roll(np.eye(8), 1, 0),
    "complex cycle": np.roll(np.eye(6), 1, 0) * (1 + 0j),
    "jordan block": np.eye(30, k=1) + 2 * np.eye(30),
    "nilpotent": np.eye(30, k=1),
    "random": SQUARE,
    "symmetric": SQUARE + SQUARE.T,
    "skew": SQUARE - SQUARE.T,
    "complex": SQUARE + 1j * SQUARE[::-1],
    "low rank": THIN @ THIN.T,
    "huge": SQUARE[:7, :7] * 1e300,
    "tiny": SQUARE[:7, :7] * 1e-300,
    "tiny and imaginary": SQUARE[:7, :7] * 1e-300j,
    "badly scaled": SQUARE[:6, :6] * SCALES / SCALES[:, None],
}


@pytest.mark.parametrize("name", MATRICES)
def test_eigenvalues_are_numpys_and_vectors_solve_the_equation(name):
    matrix = MATRICES[name]
    values, vectors = (x.numpy() for x in ef.linalg.eig(ef.tensor(matrix)))
    expected = np.linalg.eigvals(matrix)
    distances = abs(values[:, None] - expected)
    assert max(distances.min(0).max(), distances.min(1).max()) <= 1e-12 * abs(expected).max()
    assert abs(matrix @ vectors - vectors * values).max() <= 1e-12 * abs(matrix).max()
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), 1)
    assert np.array_equal(ef.linalg.eigvals(ef.tensor(matrix)).numpy(), values)
    if np.isrealobj(matrix):
        upper = np.flatnonzero(values.imag > 0)
        assert np.array_equal(values[upper + 1], values[upper].conj()) and not vectors[:, values.imag == 0].imag.any()
        assert 2 * len(upper) == np.count_nonzero(values.imag)


def test_bad_matrices_are_refused_and_empty_ones_are_not():
    with pytest.raises(ef.linalg.LinAlgError, match="matrix 1 of the batch"):
        ef.linalg.eig(ef.stack([ef.eye(3), ef.full((3, 3), float("nan"))]))
    with pytest.raises(RuntimeError, match="square"):
        ef.linalg.eigvals(ef.ones(2, 3))
    assert [tuple(x.shape) for x in ef.linalg.eig(ef.ones(2, 0, 0))] == [(2, 0), (2, 0, 0)]
