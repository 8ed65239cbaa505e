"""Means, variances and `logsumexp`."""

from __future__ import annotations

import math
import warnings

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import function, operator, ops
from evenflame._core.shapes import Dims
from evenflame._core.tensor import Tensor
from evenflame._kernels import statistics
from evenflame._ops.reductions.base import Reduction, check_floating, converted, reduced_dims, widened
from evenflame._ops.reductions.fused import sum_in_one_pass


@record
class Mean(Reduction):
    is_linear = True

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        statistics.mean(plan, x, self.aligned_buffer(out, x.shape), self.dims)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        shape = call.operands[0].shape
        return (self.aligned(grad / self.count(shape), shape).expand(shape),)


@record
class Variance(Reduction):
    correction: float
    root: bool

    def saves(self, needs: object) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (0,), (0,) if self.root else ()

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        statistics.variance(plan, x, self.aligned_buffer(out, x.shape), self.dims, self.correction, root=self.root)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        x, grad = widened(call.operands[0]), widened(grad)
        slope = over_nonzero(grad, call.outputs[0]) if self.root else 2 * grad
        slope = self.aligned(slope / max(self.count(x.shape) - self.correction, 0), x.shape)
        return (slope * (x - x.mean(self.dims, keepdim=True)),)


def over_nonzero(grad: Tensor, root: Tensor) -> Tensor:
    """`grad / root`, or 0 at the cusp where `root` is 0."""
    at_cusp = root == 0
    return (grad / root.masked_fill(at_cusp, 1)).masked_fill(at_cusp, 0)


@operator
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the sum along `dim`, or of all elements, divided by their number.

    Args:
        dim: one or several dimensions, by default all.
        keepdim: keep those in the result, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.mean(dim=1)
        tensor([3., 4.])
    """
    dims, x = reduced_dims("mean", input, dim), converted(input, dtype)
    check_floating("mean", x.real)
    return Mean(dims, keepdim)(x)


@operator
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the mean of the elements that are not NaN."""
    x = converted(input, dtype)
    check_floating("nanmean", x)
    return (widened(x).nansum(dim, keepdim) / (x == x).sum(dim, keepdim)).to(x.dtype)


def _variance(
    name: str, x: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Variance:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError(f"{name}: give either unbiased or correction, not both.")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    primitive = Variance(reduced_dims(name, x, dim), keepdim, correction, root=name.startswith("std"))
    check_floating(name, x.real)
    if primitive.count(x.shape) <= correction:
        message = f"{name}: degrees of freedom is <= 0, with {primitive.count(x.shape)} elements and {correction=}."
        warnings.warn(message, UserWarning, stacklevel=4)
    return primitive


@operator
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the sum of squared deviations from the mean, over their number less `correction` (by default 1).

    Args:
        dim: one or several dimensions, by default all.
        keepdim: keep those in the result, with size 1.
        correction: 0 for a whole population, and 1 for a sample of it.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.var(dim=1)
        tensor([4., 4.])
    """
    return _variance("var", input, dim, unbiased, keepdim, correction)(input)


@operator
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the square root of `var`.

    Args:
        dim: one or several dimensions, by default all.
        keepdim: keep those in the result, with size 1.
        correction: 0 for a whole population, and 1 for a sample of it.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.std(dim=1)
        tensor([2., 2.])
    """
    return _variance("std", input, dim, unbiased, keepdim, correction)(input)


@function
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `var` and `mean`."""
    spread = _variance("var_mean", input, dim, unbiased, keepdim, correction)
    return spread(input), Mean(spread.dims, keepdim)(input)


@function
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `std` and `mean`."""
    spread = _variance("std_mean", input, dim, unbiased, keepdim, correction)
    return spread(input), Mean(spread.dims, keepdim)(input)


def _shifted_exp(x: Tensor, shift: Tensor) -> Tensor:
    return (x - shift).exp()


@operator
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """Return `log(sum(exp(input)))` along `dim`, without overflow.

    Args:
        dim: one or several dimensions.
        keepdim: keep those in the result, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.logsumexp(dim=1)
        tensor([5.1429, 6.1429])
    """
    dims = reduced_dims("logsumexp", input, dim)
    dtype = input.dtype if input.dtype._has_gradient else dtypes.get_default_dtype()
    x = widened(input.to(dtype))
    # The shift cancels out, so it needs no gradient.
    sizes = x.detach().real
    shift = sizes.amax(dims, keepdim=True) if x.numel() else sizes.sum(dims, keepdim=True)
    shift = ops.where(shift.abs() == math.inf, 0, shift)
    result = (sum_in_one_pass(_shifted_exp, (x, shift), dims, keepdim=True).log() + shift).to(dtype)
    return result if keepdim else result.squeeze(dims)
