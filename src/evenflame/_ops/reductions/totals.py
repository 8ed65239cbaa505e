"""Sums, products, counts and logical reductions."""

from __future__ import annotations

from evenflame._codegen.builder import BOOL, U8, Buffer, Plan, Value
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.native import remembered
from evenflame._core.operators import operator
from evenflame._core.shapes import Dims, wrap_dims
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import copy
from evenflame._kernels.lines import GREATEST, LEAST, PRODUCT
from evenflame._kernels.reductions import reduce, sum_over
from evenflame._ops.fusion import call_in_one_pass
from evenflame._ops.reductions.base import Reduction, converted, reduced_dims, widened
from evenflame._ops.reductions.fused import sum_in_one_pass
from evenflame._ops.reductions.scans import ProductsBefore


@record
class _Total(Reduction):
    def result_dtype(self, x: TensorType) -> dtypes.dtype:
        return x.dtype if x.dtype.is_floating_point else dtypes.int64


@record
class Sum(_Total):
    is_linear = True

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        sum_over(plan, x, self.aligned_buffer(out, x.shape), self.dims)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        shape = call.operands[0].shape
        return (self.aligned(grad, shape).expand(shape),)


@record
class Prod(_Total):
    saved_operands = (0,)

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        reduce(plan, PRODUCT, [self.aligned_buffer(out, x.shape)], [x], self.dims)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        (x,) = call.operands
        if not self.dims:
            return (grad,)
        # The product of the other elements: dividing the whole product would fail at a zero.
        lines, dim = widened(x).flatten(self.dims[0], self.dims[-1]), self.dims[0]
        others = ProductsBefore(dim, False)(lines) * ProductsBefore(dim, True)(lines)
        return (self.aligned(grad, x.shape) * (others if others.ndim == x.ndim else others.reshape(x.shape)),)


def _truth(x: Value) -> Value:
    return x.to(BOOL)


@record
class Quantifier(Reduction):
    """Whether every element is nonzero, or whether any is."""

    every: bool

    def result_dtype(self, x: TensorType) -> dtypes.dtype:
        return dtypes.uint8 if x.dtype is dtypes.uint8 else dtypes.bool

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        flags = self.aligned_buffer(out, x.shape).bits_as(U8)
        if self.count(x.shape):
            reduce(plan, LEAST if self.every else GREATEST, [flags], [x], self.dims, _truth)
        else:
            copy(plan, self.every, flags)


_sum = remembered(Sum)


@operator
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Add the elements along `dim`, or all of them. Integers and bools give int64 unless `dtype` is given.

    Args:
        dim: one or several dimensions, by default all.
        keepdim: keep those in the result, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.sum(dim=1)
        tensor([ 9., 12.])
        >>> x.sum(dim=0, keepdim=True)
        tensor([[5., 7., 9.]])
    """
    return converted(_sum(reduced_dims("sum", input, dim), keepdim)(converted(input, dtype)), dtype)


def _nan_as_zero(x: Tensor) -> Tensor:
    return x.masked_fill(x != x, 0)


@operator
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Like `sum`, with NaN counted as zero."""
    if dtype is None:
        return sum_in_one_pass(_nan_as_zero, (input,), dim, keepdim)
    return sum(call_in_one_pass(_nan_as_zero, input), dim, keepdim, dtype=dtype)


@operator
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Multiply the elements along `dim`, or all of them.

    Args:
        dim: one dimension, by default all.
        keepdim: keep those in the result, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.prod(dim=0)
        tensor([ 4., 10., 18.])
    """
    dims = reduced_dims("prod", input, None if dim is None else dim.__index__())
    return converted(Prod(dims, keepdim)(converted(input, dtype)), dtype)


@operator
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """Count the elements that are not zero."""
    return sum(input != 0, dim)


@operator
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return whether some element is nonzero.

    Args:
        dim: one or several dimensions, by default all.
        keepdim: keep those in the result, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> (x > 1).any(dim=1)
        tensor([True, True])
    """
    return Quantifier(tuple(sorted(wrap_dims("any", dim, input.ndim))), keepdim, every=False)(input)


@operator
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return whether every element is nonzero.

    Args:
        dim: one or several dimensions, by default all.
        keepdim: keep those in the result, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> (x > 1).all(dim=1)
        tensor([False,  True])
    """
    return Quantifier(tuple(sorted(wrap_dims("all", dim, input.ndim))), keepdim, every=True)(input)
