"""The Bessel, Airy and incomplete gamma functions keep the bounds of docs/accuracy.md."""

import mpmath as mp
import numpy as np
import pytest

import evenflame as ef

SIZES = np.concatenate([np.geomspace(1e-9, 600, 25), np.linspace(1.9, 8.1, 13)])

MONOTONIC = {
    "i0": lambda x: mp.besseli(0, x),
    "i1e": lambda x: mp.besseli(1, x) * mp.exp(-x),
    "modified_bessel_k0": lambda x: mp.besselk(0, x),
    "scaled_modified_bessel_k1": lambda x: mp.besselk(1, x) * mp.exp(x),
}
OSCILLATING = {
    "bessel_j0": lambda x: mp.besselj(0, x),
    "bessel_j1": lambda x: mp.besselj(1, x),
    "bessel_y0": lambda x: mp.bessely(0, x),
    "bessel_y1": lambda x: mp.bessely(1, x),
}


def precise(function, *arrays):
    with mp.workdps(20):
        return np.array([float(function(*map(mp.mpf, row))) for row in zip(*arrays, strict=True)])


@pytest.mark.parametrize("name", MONOTONIC | OSCILLATING)
def test_bessel_functions(name):
    actual, expected = getattr(ef.special, name)(ef.tensor(SIZES)), precise((MONOTONIC | OSCILLATING)[name], SIZES)
    np.testing.assert_allclose(actual.numpy(), expected, rtol=4e-15, atol=4e-15 * (name in OSCILLATING))


def test_airy_function():
    x = np.linspace(-30, 30, 101)
    np.testing.assert_allclose(ef.special.airy_ai(ef.tensor(x)).numpy(), precise(mp.airyai, x), rtol=0, atol=1e-14)


def test_both_tails_of_the_gamma_distribution():
    a = np.repeat([0.01, 0.7, 3, 40, 9999, 10001], 5)
    x = abs(a + np.sqrt(a) * np.tile([-7, -1, 0, 1.5, 9], 6))
    lower = precise(lambda a, x: mp.gammainc(a, 0, x, regularized=True), a, x)
    upper = precise(lambda a, x: mp.gammainc(a, x, mp.inf, regularized=True), a, x)
    np.testing.assert_allclose(ef.igamma(ef.tensor(a), ef.tensor(x)).numpy(), lower, rtol=1e-10)
    np.testing.assert_allclose(ef.igammac(ef.tensor(a), ef.tensor(x)).numpy(), upper, rtol=1e-10)


def test_a_degree_that_would_take_hours_is_refused():
    with pytest.raises(RuntimeError, match="degree must be at most"):
        ef.special.legendre_polynomial_p(ef.zeros(3), 1e15)


@pytest.mark.parametrize("dtype", [ef.float16, ef.bfloat16])
def test_nextafter_visits_every_16_bit_float(dtype):
    infinity = ef.tensor(ef.inf, dtype=dtype)
    positive = ef.arange(int(infinity.view(ef.int16)) + 1, dtype=ef.int16).view(dtype)
    for ladder, end in ((positive, infinity), (-positive, -infinity)):
        assert ef.equal(ladder[:-1].nextafter(end).view(ef.int16), ladder[1:].view(ef.int16))
        assert ef.equal(ladder[1:].nextafter(-end).view(ef.int16), ladder[:-1].view(ef.int16))
