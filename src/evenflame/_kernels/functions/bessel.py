"""Bessel functions of the orders 0 and 1, and Airy's. Each is written for float64, and takes the order first."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import Value, fma, select, sqrt
from evenflame._kernels.functions import bessel_coefficients as fits
from evenflame._kernels.functions.exponential import exp
from evenflame._kernels.functions.floats import INFINITY, PI, horner, in_float64, patched
from evenflame._kernels.functions.logarithm import log
from evenflame._kernels.functions.trigonometric import cos, sin

_TWO_OVER_PI = float(2 / PI)


def _times_power(n: int, x: Value, factor: Value) -> Value:
    return x * factor if n else factor


def _odd_if(n: int, x: Value, of_size: Value) -> Value:
    return select(x < 0, -of_size, of_size) if n else of_size


def _near_i(n: int, x: Value) -> Value:
    return _times_power(n, x, horner(x * x, (fits.I0, fits.I1)[n]))


def _far_scaled_i(n: int, x: Value) -> Value:
    return _odd_if(n, x, horner(16 / abs(x) - 1, (fits.FAR_I0, fits.FAR_I1)[n]) / sqrt(abs(x)))


def i(n: int, x: Value) -> Value:
    def far() -> Value:
        root = exp(0.5 * abs(x))  # The whole exponential would overflow before the result does.
        return select(abs(x) == INFINITY, x if n else abs(x), _far_scaled_i(n, x) * root * root)

    return patched(_near_i(n, x), abs(x) > 8, far)


def scaled_i(n: int, x: Value) -> Value:
    """`exp(-|x|) I(x)`."""
    return patched(_near_i(n, x) * exp(-abs(x)), abs(x) > 8, lambda: _far_scaled_i(n, x))


def _near_k(n: int, x: Value) -> Value:
    smooth, singular = horner(fma(x, 0.5 * x, -1), (fits.K0, fits.K1)[n]), log(0.5 * x) * _near_i(n, x)
    return select(x == 0, INFINITY, fma(x, smooth, singular) + 1 / x if n else smooth - singular)


def _far_scaled_k(n: int, x: Value) -> Value:
    return horner(4 / x - 1, (fits.FAR_K0, fits.FAR_K1)[n]) / sqrt(x)


def k(n: int, x: Value) -> Value:
    return select(x > 2, _far_scaled_k(n, x) * exp(-x), _near_k(n, x))


def scaled_k(n: int, x: Value) -> Value:
    """`exp(x) K(x)`."""
    return select(x > 2, _far_scaled_k(n, x), _near_k(n, x) * exp(x))


def _wave(t: Value, angle: Value, of_cosine: Sequence[float], of_sine: Sequence[float], sign: int) -> Value:
    return select(angle == INFINITY, 0, fma(horner(t, of_cosine), cos(angle), sign * horner(t, of_sine) * sin(angle)))


def _near_j(n: int, x: Value) -> Value:
    return _times_power(n, x, horner(fma(x, x / 32, -1), (fits.J0, fits.J1)[n]))


def j(n: int, x: Value) -> Value:
    size, p, q = abs(x), (fits.P0, fits.P1)[n], (fits.Q0, fits.Q1)[n]
    return patched(_near_j(n, x), size > 8, lambda: _odd_if(n, x, _wave(16 / size - 1, size, p, q, -1) / sqrt(size)))


def y(n: int, x: Value) -> Value:
    p, q = (fits.P0, fits.P1)[n], (fits.Q0, fits.Q1)[n]
    smooth, singular = horner(fma(x, x / 32, -1), (fits.Y0, fits.Y1)[n]), log(x / 8) * _near_j(n, x)
    near = fma(singular - 1 / x if n else singular, _TWO_OVER_PI, _times_power(n, x, smooth))
    return patched(select(x == 0, -INFINITY, near), x > 8, lambda: _wave(16 / x - 1, x, q, p, 1) / sqrt(x))


@in_float64
def spherical_j0(x: Value) -> Value:
    return select(x == 0, 1, select(abs(x) == INFINITY, 0, sin(x) / x))


@in_float64
def airy_ai(x: Value) -> Value:
    root = sqrt(abs(x))
    z = abs(x) * root / 1.5
    t = 4 / z - 1
    far = select(x > 0, horner(t, fits.RIGHT_AIRY) * exp(-z), _wave(t, z, fits.AIRY_P, fits.AIRY_Q, -1))
    return select(z > 2, far / sqrt(root), horner(x / 2.1, fits.AIRY))
