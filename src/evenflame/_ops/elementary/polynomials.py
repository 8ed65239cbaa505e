"""The classical orthogonal polynomials, each by its recurrence of three terms, in float64."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._codegen.builder import Value, Variable, any_lane, repeat_while, select
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._kernels.functions.floats import in_float64
from evenflame._ops.assertions import Assert
from evenflame._ops.elementary.exponentials import real
from evenflame._ops.fusion import in_one_pass

HIGHEST_DEGREE = 1 << 20

Step = Callable[[Value, Value, Value, Value], Value]
"""From x, k and the polynomials of the degrees k and k - 1 to that of degree k + 1."""


@in_one_pass
def _is_allowed(degree: Tensor) -> Tensor:
    return degree.double() <= HIGHEST_DEGREE


def _family(name: str, linear: Callable[[Value], Value], step: Step, shifted: bool = False) -> Callable[..., Tensor]:
    def formula(x: Value, n: Value) -> Value:
        at = 2 * x - 1 if shifted else x
        first = select(n >= 1, linear(at), select(n > -1, at.like(1), 0))
        ones = at.like(1).splat(first.lanes)
        degree, value, previous = Variable(ones), Variable(first), Variable(ones)

        def unfinished() -> Value:
            return (degree.value + 1 <= n) & (n <= HIGHEST_DEGREE)

        with repeat_while(lambda: any_lane(unfinished())):
            following = select(unfinished(), step(at, degree.value, value.value, previous.value), value.value)
            previous.value, value.value, degree.value = value.value, following, degree.value + 1
        return value.value

    primitive = real(name, in_float64(formula), cost=100)

    def polynomial(x: Tensor | float, n: Tensor | float, *, out: Tensor | None = None) -> Tensor:
        """Return the polynomial of degree `n` at `x`, or 0 if `n` is negative."""
        Assert(f"{name}: the degree must be at most {HIGHEST_DEGREE}.")(_is_allowed(ops.as_tensor(n)))
        return primitive(x, n, out=out)

    polynomial.__name__ = polynomial.__qualname__ = name
    return polynomial


def _chebyshev(kind: str, linear: Callable[[Value], Value]) -> list[Callable[..., Tensor]]:
    """The polynomials on [-1, 1], and those shifted to [0, 1]."""
    names = f"chebyshev_polynomial_{kind}", f"shifted_chebyshev_polynomial_{kind}"
    return [_family(name, linear, lambda x, k, p, q: 2 * x * p - q, shifted=name != names[0]) for name in names]


chebyshev_polynomial_t, shifted_chebyshev_polynomial_t = _chebyshev("t", lambda x: x)
chebyshev_polynomial_u, shifted_chebyshev_polynomial_u = _chebyshev("u", lambda x: 2 * x)
chebyshev_polynomial_v, shifted_chebyshev_polynomial_v = _chebyshev("v", lambda x: 2 * x - 1)
chebyshev_polynomial_w, shifted_chebyshev_polynomial_w = _chebyshev("w", lambda x: 2 * x + 1)
hermite_polynomial_h = _family("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * (x * p - k * q))
hermite_polynomial_he = _family("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * p - k * q)
laguerre_polynomial_l = _family(
    "laguerre_polynomial_l", lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)
)
legendre_polynomial_p = _family(
    "legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
)
