"""Complex forms of the elementary functions that are built on `formulas`."""

from __future__ import annotations

import math
from collections.abc import Callable

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops.complex_numbers.formulas import ONE, Parts

_LN2, _LN10 = float.fromhex("0x1.62e42fefa39efp-1"), float.fromhex("0x1.26bb1bbb55516p+1")
_SATURATED = 20
"""Past this, tanh is 1 in every precision."""


def _chosen(condition: Tensor, x: Parts, y: Parts) -> Parts:
    return Parts(ops.where(condition, x.real, y.real), ops.where(condition, x.imag, y.imag))


def _mirrored(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """Exchanging the parts before and after turns an odd hyperbolic function into its circular one, and back."""

    def mirrored(z: Parts) -> Parts:
        result = function(Parts(z.imag, z.real))
        return Parts(result.imag, result.real)

    return mirrored


def _conjugate(z: Parts) -> Parts:
    return Parts(z.real, -z.imag)


def _tanh(z: Parts) -> Parts:
    x = z.real.clamp(-_SATURATED, _SATURATED)
    sinh, cos = x.sinh(), z.imag.cos()
    return Parts(sinh * x.cosh(), z.imag.sin() * cos) / Parts(sinh * sinh + cos * cos, 0)


def _sigmoid(z: Parts) -> Parts:
    is_left = z.real < 0
    small = _chosen(is_left, z, -z).exp()
    return _chosen(is_left, small, ONE) / (ONE + small)


def _expm1(z: Parts) -> Parts:
    return Parts(z.real.expm1() * z.imag.cos() - 2 * (0.5 * z.imag).sin().square(), z.exp().imag)


def _log1p(z: Parts) -> Parts:
    is_small = z.real.detach().abs() + z.imag.detach().abs() < 0.5
    x, y = z.real.where(is_small, 0), z.imag.where(is_small, 0)
    plain = Parts(1 + z.real, z.imag).log()
    return Parts(ops.where(is_small, 0.5 * (x * (2 + x) + y * y).log1p(), plain.real), plain.imag)


# The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).
def _roots_beside(z: Parts) -> tuple[Parts, Parts]:
    return Parts(1 - z.real, -z.imag).sqrt(), Parts(1 + z.real, z.imag).sqrt()


def _asin(z: Parts) -> Parts:
    below, above = _roots_beside(z)
    return Parts(ops.atan2(z.real, (below * above).real), (_conjugate(below) * above).imag.asinh())


def _acos(z: Parts) -> Parts:
    below, above = _roots_beside(z)
    return Parts(2 * ops.atan2(below.real, above.real), (_conjugate(above) * below).imag.asinh())


def _acosh(z: Parts) -> Parts:
    below, above = Parts(z.real - 1, z.imag).sqrt(), Parts(z.real + 1, z.imag).sqrt()
    return Parts((_conjugate(below) * above).real.asinh(), 2 * ops.atan2(below.imag, above.real))


def _atanh(z: Parts) -> Parts:
    return (_log1p(z) - _log1p(-z)) * Parts(0.5, 0)


def _sinh(z: Parts) -> Parts:
    return Parts(z.real.sinh() * z.imag.cos(), z.real.cosh() * z.imag.sin())


def _sinc(z: Parts) -> Parts:
    angle = _chosen(is_zero := z.is_zero(), ONE, z) * Parts(math.pi, 0)
    return _chosen(is_zero, ONE, _mirrored(_sinh)(angle) / angle)


def _logaddexp(x: Parts, y: Parts) -> Parts:
    x, y = Parts(*x.tensors(y)), Parts(*y.tensors(x))
    larger, smaller = _chosen(x.real >= y.real, x, y), _chosen(x.real >= y.real, y, x)
    return larger + _log1p((smaller - larger).exp())


FUNCTIONS: dict[str, Callable[..., Parts]] = {
    "sin": _mirrored(_sinh),
    "cos": lambda z: Parts(z.real.cos() * z.imag.cosh(), -z.real.sin() * z.imag.sinh()),
    "tan": _mirrored(_tanh),
    "sinh": _sinh,
    "cosh": lambda z: Parts(z.real.cosh() * z.imag.cos(), z.real.sinh() * z.imag.sin()),
    "tanh": _tanh,
    "asin": _asin,
    "acos": _acos,
    "atan": _mirrored(_atanh),
    "asinh": _mirrored(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
    "sinc": _sinc,
    "sigmoid": _sigmoid,
    "silu": lambda z: z * _sigmoid(z),
    "exp2": lambda z: Parts(z.real.exp2() * (z.imag * _LN2).cos(), z.real.exp2() * (z.imag * _LN2).sin()),
    "expm1": _expm1,
    "log2": lambda z: Parts(z.abs().log2(), z.angle() / _LN2),
    "log10": lambda z: Parts(z.abs().log10(), z.angle() / _LN10),
    "log1p": _log1p,
    "logaddexp": _logaddexp,
}
"""By the name of the pointwise primitive."""
