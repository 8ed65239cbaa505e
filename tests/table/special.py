"""Bessel functions, incomplete gamma functions and orthogonal polynomials, across their methods."""

import mpmath as mp
import numpy as np

from tests.table.case import Case, floats, given, uniform


def precise(function):
    return np.vectorize(lambda *numbers: float(function(*map(mp.mpf, map(float, numbers)))))


CASES = [
    Case("i0-both_signs", lambda t, x: x.i0(), floats(3, 7, scale=5), reference=np.i0, batch=1, grad=1),
    Case(
        "bessel_y1-near_and_far",
        lambda t, x: t.special.bessel_y1(x),
        uniform(0.5, 20, 3, 7),
        reference=precise(lambda x: mp.bessely(1, x)),
        batch=1,
        grad=0,
    ),
    Case(
        "igamma-lanes_converge_apart",
        lambda t, a, x: t.igamma(a, x),
        uniform(0.1, 30, 3, 7).fixed(),
        uniform(0.5, 30, 3, 7),
        reference=precise(lambda a, x: mp.gammainc(a, 0, x, regularized=True)),
        batch=2,
        grad=1,
    ),
    Case(
        "legendre_polynomial_p-mixed_degrees",
        lambda t, x, n: t.special.legendre_polynomial_p(x, n),
        uniform(-1, 1, 3, 5),
        given([0, 1, 2, 7, 30]),
        reference=precise(lambda x, n: mp.legendre(n, x)),
        batch=1,
        grad=0,
    ),
]
