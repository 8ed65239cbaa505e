import numpy as np

from tests.table.case import Case, floats


def heavy(t, x):
    """Well conditioned, and in need of row exchanges."""
    return x + 9 * t.eye(*x.shape[-2:], dtype=x.dtype).flip(0)


def definite(t, x):
    return x @ x.mT + t.eye(x.shape[-2], dtype=x.dtype)


def of_matrices(name, run, *shapes, **options):
    return Case(name, run, *(floats(3, *shape) for shape in shapes), batch=len(shapes), tolerance=1e-4, **options)


def eigh(t, x):
    values, vectors = t.linalg.eigh(x + x.mT)
    return values, vectors * vectors[..., :1, :]  # A vector's sign is arbitrary.


def eig(t, x, *imag):
    """Through sums over the eigenvalues, whose order is arbitrary, as is each vector's phase."""
    values, vectors = t.linalg.eig(t.complex(x, *imag) if imag else x)
    weights = values.real.sin() + values.imag.square() + values.imag
    return weights.sum(-1), ((vectors.real.square() + vectors.imag.square()) * weights.unsqueeze(-2)).sum(-1)


def svd(t, x):
    u, s, vh = t.linalg.svd(x, full_matrices=False)
    return u * u[..., :1, :], s, vh * u[..., 0, :, None]


SHAPES = {"tall": (11, 4), "wide": (3, 10), "square": (5, 5)}

CASES = [
    of_matrices("cholesky-batch", lambda t, x: t.linalg.cholesky(definite(t, x)), (19, 30)),
    of_matrices(
        "cholesky_solve-upper",
        lambda t, x, b: t.cholesky_solve(b, t.linalg.cholesky(definite(t, x), upper=True), True),
        (4, 4),
        (4, 2),
    ),
    *(of_matrices(f"lu-{name}", lambda t, x: t.linalg.lu(heavy(t, x)), shape) for name, shape in SHAPES.items()),
    *(
        of_matrices(f"qr-{name}", lambda t, x: t.linalg.qr(x), shape, reference=np.linalg.qr)
        for name, shape in SHAPES.items()
    ),
    *(of_matrices(f"svd-{name}", svd, shape) for name, shape in SHAPES.items()),
    of_matrices("svdvals-long", lambda t, x: t.linalg.svdvals(x), (40, 21), reference=lambda x: np.linalg.svd(x)[1]),
    of_matrices("eig-real", eig, (5, 5)),
    of_matrices("eig-complex", eig, (3, 3), (3, 3)),
    of_matrices(
        "eigvals-radius",
        lambda t, x: t.linalg.eigvals(x).abs().amax(-1),
        (19, 19),
        reference=lambda x: abs(np.linalg.eigvals(x)).max(-1),
        grad=0,
    ),
    of_matrices("eigh-batch", eigh, (10, 10)),
    of_matrices("eigvalsh-lower", lambda t, x: t.linalg.eigvalsh(x), (21, 21), reference=np.linalg.eigvalsh, grad=0),
    of_matrices("solve-two_strips", lambda t, x, b: t.linalg.solve(heavy(t, x), b), (6, 6), (6, 19)),
    of_matrices("solve-right", lambda t, x, b: t.linalg.solve(heavy(t, x), b, left=False), (4, 4), (2, 4)),
    of_matrices(
        "solve_triangular-unit",
        lambda t, x, b: t.linalg.solve_triangular(x, b, upper=False, unitriangular=True),
        (4, 4),
        (4, 1),
    ),
    of_matrices("inv-batch", lambda t, x: t.linalg.inv(x), (5, 5), reference=np.linalg.inv, grad=0),
    of_matrices("det-batch", lambda t, x: t.linalg.det(x), (5, 5), reference=np.linalg.det),
    of_matrices("slogdet-batch", lambda t, x: t.linalg.slogdet(heavy(t, x)), (5, 5)),
    of_matrices("pinv-wide", lambda t, x: t.linalg.pinv(x), (3, 7), reference=np.linalg.pinv),
    of_matrices("lstsq-tall", lambda t, x, b: t.linalg.lstsq(x, b).solution, (9, 3), (9, 2)),
    of_matrices("matrix_exp-batch", lambda t, x: t.linalg.matrix_exp(x), (5, 5)),
    of_matrices("matrix_power-negative", lambda t, x: t.linalg.matrix_power(heavy(t, x) / 9, -5), (4, 4)),
    of_matrices(
        "householder_product-tall", lambda t, x, tau: t.linalg.householder_product(x / 2, tau / 2), (5, 3), (2,)
    ),
    of_matrices("matrix_norm-spectral", lambda t, x: [t.linalg.matrix_norm(x, p) for p in ("nuc", 2, -2)], (4, 6)),
    of_matrices("cross-broadcast", lambda t, x, y: t.linalg.cross(x, y), (4, 3), (1, 3), reference=np.cross),
]
