"""Exponentials, logarithms, and what is made of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

from evenflame._codegen.builder import Value, is_nan, maximum, select
from evenflame._core import dtypes
from evenflame._core.operators import function, operator, ops
from evenflame._core.tensor import Tensor
from evenflame._kernels import functions
from evenflame._kernels.elementwise import Formula
from evenflame._kernels.functions.floats import LN2, LN10
from evenflame._ops.factories import Options, complex_range_dtype, finished, is_complex_bound, new_type, truncated_for
from evenflame._ops.outputs import computed_into
from evenflame._ops.pointwise import Pointwise, binary, floating, only_floating, unary

LOG_2, LOG_10 = float(LN2), float(LN10)


def real(name: str, formula: Formula, *derivatives: Callable[..., Any] | None, cost: float = 12) -> Pointwise:
    """A primitive whose result is floating-point, whatever its operands are."""
    return Pointwise(name, formula, *derivatives, promotion=floating, cost=cost)


exp = unary(
    real("exp", lambda x: functions.exp(x), lambda grad, result: grad * result),
    """Return `e ** input`.

    Example:
        >>> ef.tensor([0.0, 1.0]).exp()
        tensor([1.0000, 2.7183])
    """,
)
exp2 = unary(real("exp2", functions.exp2, lambda grad, result: grad * result * LOG_2), "Return `2 ** input`.")
expm1 = unary(
    real("expm1", functions.expm1, lambda grad, x: grad * x.exp()), "Return `exp(input) - 1`, accurately near 0."
)
log = unary(
    real("log", functions.log, lambda grad, x: grad / x),
    """Return the natural logarithm.

    Example:
        >>> ef.tensor([1.0, 10.0]).log()
        tensor([0.0000, 2.3026])
    """,
)
log2 = unary(real("log2", functions.log2, lambda grad, x: grad / (x * LOG_2)), "Return the logarithm to base 2.")
log10 = unary(real("log10", functions.log10, lambda grad, x: grad / (x * LOG_10)), "Return the logarithm to base 10.")
log1p = unary(
    real("log1p", functions.log1p, lambda grad, x: grad / (1 + x)), "Return `log(1 + input)`, accurately near 0."
)


def _log_of_sum(x: Value, y: Value, power: Callable[[Value], Value], log_of_base: float) -> Value:
    # Equal infinities have no difference.
    return maximum(x, y) + functions.log1p(power(select(x == y, 0, -abs(x - y)))) / log_of_base


logaddexp = binary(
    Pointwise(
        "logaddexp",
        lambda x, y: _log_of_sum(x, y, functions.exp, 1),
        lambda grad, x, y: grad * (x - y).sigmoid(),
        lambda grad, x, y: grad * (y - x).sigmoid(),
        promotion=only_floating,
        cost=30,
    ),
    "Return `log(exp(input) + exp(other))`, without overflow.",
    in_place=False,
)
logaddexp2 = binary(
    Pointwise(
        "logaddexp2",
        lambda x, y: _log_of_sum(x, y, functions.exp2, LOG_2),
        lambda grad, x, y: grad * ((x - y) * LOG_2).sigmoid(),
        lambda grad, x, y: grad * ((y - x) * LOG_2).sigmoid(),
        promotion=only_floating,
        cost=30,
    ),
    "Return `log2(2 ** input + 2 ** other)`, without overflow.",
    in_place=False,
)


def _times_logarithm(name: str, logarithm: Callable[[Value], Value], shift: int) -> Pointwise:
    def by_factor(grad: Tensor, x: Tensor, y: Tensor | float) -> Tensor:
        return ops.where((x == 0) & (y <= -shift), 0.0, grad * primitive(x.new_ones(()), y))

    primitive = real(
        name,
        lambda x, y: select((x == 0) & ~is_nan(y), 0, x * logarithm(y)),
        by_factor,
        lambda grad, x, y: grad * x / (y + shift),
    )
    return primitive


xlogy = binary(_times_logarithm("xlogy", functions.log, 0), "Return `input * log(other)`, or 0 where `input` is 0.")
XLOG1PY = _times_logarithm("xlog1py", functions.log1p, 1)
ENTROPY = real(
    "entr",
    lambda x: select(x == 0, 0, select(x < 0, -float("inf"), -x * functions.log(x))),
    lambda grad, x: -grad * (1 + x.log()),
)


def _logit(x: Value) -> Value:
    # Near 1/2 the quotient is near 1, and its logarithm would keep few digits.
    is_central = abs(x - 0.5) < 0.25
    return select(is_central, functions.log1p((2 * x - 1) / (1 - x)), functions.log(x / (1 - x)))


_LOGIT = real("logit", _logit, lambda grad, x: grad / ops.where((x < 0) | (x > 1), float("nan"), x * (1 - x)), cost=30)


@operator(in_place=True)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """Return `log(input / (1 - input))`, after clamping `input` to [eps, 1 - eps] if `eps` is given."""
    return _LOGIT(input if eps is None else input.clamp(float(eps), 1.0 - eps))


@function
def logspace(
    start: Any, end: Any, steps: int, base: float = 10.0, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `base ** linspace(start, end, steps)`."""
    if out is not None:
        return computed_into(out, logspace, start, end, steps, base, keeps_shape=True, **options)
    if any(map(is_complex_bound, (start, end))):
        exponents = ops.linspace(start, end, steps, dtype=dtypes.complex128, device=options.get("device"))
        return finished(ops.pow(base, exponents).to(complex_range_dtype("logspace", options)), options)
    dtype = new_type((), options).dtype
    exponents = ops.linspace(
        *truncated_for(dtype, start, end), steps, dtype=dtypes.float64, device=options.get("device")
    )
    return finished(ops.pow(base, exponents).to(dtype), options)
