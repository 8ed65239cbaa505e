"""Linear algebra, convolutions and elementary functions of complex tensors."""

import numpy as np

from tests.table.complex_numbers import complex_case
from tests.table.linalg import SHAPES, heavy


def of_matrices(name, run, *shapes, **options):
    return complex_case(name, run, *((2, *shape) for shape in shapes), batch=len(shapes), tolerance=1e-4, **options)


def joined(t, *results):
    return t.cat([x.flatten(1) + 0j for x in results], 1)


def eigh(t, z):
    values, vectors = t.linalg.eigh(z + z.mH)
    return joined(t, values, vectors * vectors[:, :1].conj())  # A vector's phase is arbitrary.


def svd(t, z):
    u, s, vh = t.linalg.svd(z, full_matrices=False)
    return joined(t, u * u[:, :1].conj(), s, vh * u[:, 0, :, None])


def convolved(t, z, w, b):
    y = t.conv2d(z, w, b, stride=2, padding=1)
    return t.conv_transpose1d(y.flatten(2), w.flatten(2))


def inverse_functions(module, z):
    names = "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"
    return module.stack([getattr(module, name)(z) for name in names], -1)


def other_functions(module, z):
    names = "tan", "tanh", "exp2", "expm1", "log2", "log10", "log1p", "sinc"
    return module.stack([getattr(module, name)(z / 2) for name in names], -1)


CASES = [
    of_matrices("lu-complex_wide", lambda t, z: joined(t, *t.linalg.lu(heavy(t, z))), (3, 5)),
    of_matrices("qr-complex_tall", lambda t, z: joined(t, *t.linalg.qr(z)), SHAPES["tall"]),
    of_matrices("qr-complex_wide", lambda t, z: t.linalg.qr(z).R, (3, 4), reference=lambda z: np.linalg.qr(z).R),
    of_matrices("eigh-complex", eigh, (4, 4)),
    of_matrices("svd-complex_wide", svd, (3, 5)),
    of_matrices("eigvalsh-complex", lambda t, z: t.linalg.eigvalsh(z), (37, 37), reference=np.linalg.eigvalsh, grad=0),
    of_matrices(
        "svdvals-complex", lambda t, z: t.linalg.svdvals(z), (40, 21), reference=lambda z: np.linalg.svd(z)[1], grad=0
    ),
    of_matrices("cholesky-complex", lambda t, z: t.linalg.cholesky(z @ z.mH, upper=True), (3, 6)),
    of_matrices("solve-complex", lambda t, z, w: t.linalg.solve(z, w), (4, 4), (4, 3), reference=np.linalg.solve),
    of_matrices("det-complex", lambda t, z: t.linalg.det(z), (5, 5), reference=np.linalg.det),
    of_matrices("pinv-complex", lambda t, z: t.linalg.pinv(z), (3, 4), reference=np.linalg.pinv, grad=1),
    of_matrices("lstsq-complex", lambda t, z, w: t.linalg.lstsq(z, w).solution, (5, 3), (5, 2), grad=1),
    of_matrices("ormqr-complex", lambda t, z, w: t.ormqr(z / 2, z[:, 0] / 2, w, False), (4, 2), (3, 4)),
    of_matrices("matrix_exp-complex", lambda t, z: t.linalg.matrix_exp(z / 2), (3, 3)),
    complex_case("conv2d-complex", convolved, (2, 3, 4, 4), (2, 3, 2, 2), (2,), batch=1),
    complex_case("asin-complex_kin", inverse_functions, (2, 4), reference=lambda z: inverse_functions(np, z), batch=1),
    complex_case("tan-complex_kin", other_functions, (2, 4), reference=lambda z: other_functions(np, z), batch=1),
    complex_case("sigmoid-complex", lambda t, z: z.sigmoid(), (5,), reference=lambda z: 1 / (1 + np.exp(-z))),
    complex_case(
        "cumprod-complex",
        lambda t, z: z.cumprod(1) + z.prod(1, True) + z.std(1, keepdim=True),
        (2, 5),
        reference=lambda z: z.cumprod(1) + z.prod(1, keepdims=True) + z.std(1, ddof=1, keepdims=True),
        batch=1,
    ),
]
