"""Running sums, products and extremes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import operator, ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import wrap_dim
from evenflame._core.tangents import total
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import scans
from evenflame._kernels.lines import PRODUCT, SUM
from evenflame._ops import return_types
from evenflame._ops.reductions.base import axes_apart_from, check_floating, converted, widened


def _delayed(x: Tensor, dim: int, first: float) -> Tensor:
    """`x` moved one place on along `dim`, with `first` in front."""
    front = x.new_full([1 if at == dim else size for at, size in enumerate(x.shape)], first)
    return ops.cat([front, x], dim).narrow(dim, 0, x.shape[dim])


def _carried_back(grad: Tensor, factors: Tensor, dim: int) -> Tensor:
    """`result[i] = grad[i] + factors[i + 1] * result[i + 1]`."""
    return Recurrence(dim)(grad.flip(dim), _delayed(factors.flip(dim), dim, 0)).flip(dim)


@record
class _Scan(Primitive):
    dim: int

    def infer(self, x: TensorType, *others: TensorType) -> Any:
        return x.new(dtype=x.dtype if x.dtype.is_floating_point else dtypes.int64)

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        return axes_apart_from([self.dim], operands[0].ndim, len(operands))

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)


@record
class Cumsum(_Scan):
    backwards: bool = False
    is_linear = True

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        if self.backwards:
            x, out = scans.backwards(x, self.dim), scans.backwards(out, self.dim)
        scans.running_fold(plan, SUM, x, out, self.dim)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (Cumsum(self.dim, not self.backwards)(grad),)


@record
class Cumprod(_Scan):
    saved_operands = (0,)

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        scans.running_fold(plan, PRODUCT, x, out, self.dim)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        x = widened(call.operands[0])
        return (ProductsBefore(self.dim, False)(x) * _carried_back(widened(grad), x, self.dim),)

    def jvp(self, call: Call, tangent: Tensor) -> Tensor:
        x = widened(call.operands[0])
        return Recurrence(self.dim)(widened(tangent) * ProductsBefore(self.dim, False)(x), x)


@record
class Recurrence(_Scan):
    """`result[i] = terms[i] + factors[i] * result[i - 1]`. It gives `cumprod` a gradient that never divides."""

    saved_name = "linear_scan"
    saved_operands = (1,)
    saved_outputs = (0,)

    def lower(self, plan: Plan, terms: Buffer, factors: Buffer, out: Buffer) -> None:
        scans.recurrence(plan, terms, factors, out, self.dim)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor, Tensor]:
        carried = _carried_back(grad, call.operands[1], self.dim)
        return carried, carried * _delayed(call.outputs[0], self.dim, 0)

    def jvp(self, call: Call, of_terms: Tensor | None, of_factors: Tensor | None) -> Tensor:
        carried = None if of_factors is None else of_factors * _delayed(call.outputs[0], self.dim, 0)
        return self(total(of_terms, carried), call.operands[1])


@record
class _ExclusiveScan(_Scan):
    """Each result depends on the elements before its own, or with `backwards` on those after it."""

    backwards: bool

    def in_order(self, *buffers: Buffer) -> list[Buffer]:
        return [scans.backwards(x, self.dim) if self.backwards else x for x in buffers]


@record
class ProductsBefore(_ExclusiveScan):
    saved_operands = saved_outputs = (0,)

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        x, out = self.in_order(x, out)
        scans.products_before(plan, x, out, self.dim)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (call.outputs[0] * RecurrenceBefore(self.dim, not self.backwards)(grad, call.operands[0]),)

    def jvp(self, call: Call, tangent: Tensor) -> Tensor:
        return RecurrenceBefore(self.dim, self.backwards)(tangent * call.outputs[0], call.operands[0])


@record
class RecurrenceBefore(_ExclusiveScan):
    """`result[i + 1] = terms[i] + factors[i] * result[i]`, from zero."""

    saved_operands = (1,)
    saved_outputs = (0,)

    def lower(self, plan: Plan, terms: Buffer, factors: Buffer, out: Buffer) -> None:
        terms, factors, out = self.in_order(terms, factors, out)
        scans.recurrence_before(plan, terms, factors, out, self.dim)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        carried = RecurrenceBefore(self.dim, not self.backwards)(grad, call.operands[1])
        return carried, carried * call.outputs[0] if call.needs[1] else None

    def jvp(self, call: Call, of_terms: Tensor | None, of_factors: Tensor | None) -> Tensor:
        return self(total(of_terms, None if of_factors is None else of_factors * call.outputs[0]), call.operands[1])


@record
class LogCumsumExp(_Scan):
    saved_operands = (0,)

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        scans.running_fold(plan, scans.LOG_SUM, x, out, self.dim)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        # Again in float64: the rounding of a large result would be magnified in the exponents.
        x = call.operands[0].double()
        result = self(x)
        before, result = _delayed(result, self.dim, -math.inf), result.masked_fill(result == -math.inf, 0)
        # No exponent is positive, since the result never falls.
        return ((x - result).exp() * _carried_back(grad.double(), (before - result).exp(), self.dim),)


@record
class RunningExtreme(_Scan):
    greatest: bool
    saved_outputs = (1,)

    def infer(self, x: TensorType, *others: TensorType) -> tuple[TensorType, TensorType]:
        return x.new(), x.new(dtype=dtypes.int64)

    def lower(self, plan: Plan, x: Buffer, out: tuple[Buffer, Buffer]) -> None:
        scans.running_extreme(plan, x, *out, self.dim, greatest=self.greatest)

    def vjp(self, call: Call, grad: Tensor, _: None) -> tuple[Tensor]:
        return (grad.new_zeros(grad.shape).scatter_add(self.dim, call.outputs[1], grad),)

    def jvp(self, call: Call, tangent: Tensor) -> tuple[Tensor, None]:
        return tangent.gather(self.dim, call.outputs[1]), None

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        return axes_apart_from([self.dim], operands[0].ndim, 1, outputs=2)


def _scan(primitive: _Scan, x: Tensor) -> Any:
    if x.ndim:
        return primitive(x)
    result = primitive(x.unsqueeze(0))
    return result.squeeze(0) if isinstance(result, Tensor) else [part.squeeze(0) for part in result]


@operator(in_place=True)
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the running sum along `dim`.

    Example:
        >>> ef.tensor([1.0, 2.0, 3.0]).cumsum(0)
        tensor([1., 3., 6.])
    """
    return converted(_scan(Cumsum(wrap_dim("cumsum", dim, input.ndim)), converted(input, dtype)), dtype)


@operator(in_place=True)
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the running product along `dim`."""
    return converted(_scan(Cumprod(wrap_dim("cumprod", dim, input.ndim)), converted(input, dtype)), dtype)


@operator
def cummax(input: Tensor, dim: int) -> return_types.cummax:
    """Return the running maximum along `dim`, and where it was last seen."""
    return return_types.cummax(*_scan(RunningExtreme(wrap_dim("cummax", dim, input.ndim), greatest=True), input))


@operator
def cummin(input: Tensor, dim: int) -> return_types.cummin:
    """Return the running minimum along `dim`, and where it was last seen."""
    return return_types.cummin(*_scan(RunningExtreme(wrap_dim("cummin", dim, input.ndim), greatest=False), input))


@operator
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """Return `log(cumsum(exp(input)))` along `dim`, without overflow."""
    check_floating("logcumsumexp", input, NotImplementedError)
    return _scan(LogCumsumExp(wrap_dim("logcumsumexp", dim, input.ndim)), input)
