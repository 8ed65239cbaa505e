"""Maxima and minima, and where they are. NaN beats every number, and the first of equals is the one found."""

from __future__ import annotations

from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import operator, ops
from evenflame._core.shapes import Dims
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.extremes import first_extreme
from evenflame._kernels.lines import GREATEST, LEAST
from evenflame._kernels.reductions import reduce
from evenflame._ops import return_types
from evenflame._ops.reductions.base import Reduction, reduced_dims


@record
class Extreme(Reduction):
    greatest: bool
    saved_operands = saved_outputs = (0,)

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        reduce(plan, GREATEST if self.greatest else LEAST, [self.aligned_buffer(out, x.shape)], [x], self.dims)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        (x,), (best,) = call.operands, call.outputs
        winners = (x == self.aligned(best, x.shape)) | (x != x)
        return (ops.where(winners, self.aligned(grad, x.shape) / winners.sum(self.dims, keepdim=True), 0),)


@record
class IndexedExtreme(Reduction):
    """The extreme over adjacent dimensions, and its row-major position among them."""

    greatest: bool
    saved_outputs = (1,)

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        values = super().infer(x)
        return values, values.new(dtype=dtypes.int64)

    def lower(self, plan: Plan, x: Buffer, out: tuple[Buffer, Buffer]) -> None:
        values, indices = (self.aligned_buffer(buffer, x.shape) for buffer in out)
        first_extreme(plan, x, values, indices, self.dims, greatest=self.greatest)

    def vjp(self, call: Call, grad: Tensor, _: None) -> tuple[Tensor]:
        shape = call.operands[0].shape
        positions = ops.arange(self.count(shape), device=grad.device)
        positions = positions.view([size if dim in self.dims else 1 for dim, size in enumerate(shape)])
        return (ops.where(positions == self.aligned(call.outputs[1], shape), self.aligned(grad, shape), 0),)


def _nonempty_dims(name: str, x: Tensor, dim: Dims, error: type[Exception] = RuntimeError) -> tuple[int, ...]:
    """`error` is for an empty tensor without a `dim`."""
    dims = reduced_dims(name, x, dim)
    if any(x.shape[at] == 0 for at in dims):
        raise (error if dim is None or dim == () else IndexError)(
            f"{name}: an empty dimension has no extreme, but got shape {list(x.shape)} and dim={dim}."
        )
    return dims


def _indexed(name: str, x: Tensor, dim: int | None, keepdim: bool, *, greatest: bool) -> tuple[Tensor, Tensor]:
    dims = _nonempty_dims(name, x, None if dim is None else dim.__index__(), IndexError)
    return IndexedExtreme(dims, keepdim, greatest)(x)


def _max_or_min(name: str, x: Tensor, dim: int | Tensor | None, keepdim: bool, other: Tensor | None) -> Any:
    greatest = name == "max"
    if isinstance(dim, Tensor) or other is not None:
        return (ops.maximum if greatest else ops.minimum)(x, dim if other is None else other)
    if dim is None:
        return Extreme(_nonempty_dims(name, x, None), keepdim, greatest)(x)
    return getattr(return_types, name)(*_indexed(name, x, dim, keepdim, greatest=greatest))


@operator
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the greatest element; with `dim`, values and indices along it; with a second tensor, `maximum`.

    Args:
        dim: one dimension.
        keepdim: keep it in the results, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.max()
        tensor(6.)
        >>> values, indices = x.max(dim=1)
        >>> values, indices
        (tensor([5., 6.]), tensor([1, 2]))
    """
    return _max_or_min("max", input, dim, keepdim, other)


@operator
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the least element; with `dim`, values and indices along it; with a second tensor, `minimum`.

    Args:
        dim: one dimension.
        keepdim: keep it in the results, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.min()
        tensor(1.)
        >>> values, indices = x.min(dim=1)
        >>> values, indices
        (tensor([1., 2.]), tensor([0, 1]))
    """
    return _max_or_min("min", input, dim, keepdim, other)


@operator
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """Return the greatest elements along `dim`. Equal ones share the gradient.

    Args:
        dim: one or several dimensions, by default all.
        keepdim: keep those in the result, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.amax(dim=1)
        tensor([5., 6.])
    """
    return Extreme(_nonempty_dims("amax", input, dim), keepdim, greatest=True)(input)


@operator
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """Return the least elements along `dim`. Equal ones share the gradient."""
    return Extreme(_nonempty_dims("amin", input, dim), keepdim, greatest=False)(input)


@operator
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> return_types.aminmax:
    """Return both `amin` and `amax`."""
    dims = _nonempty_dims("aminmax", input, dim)
    return return_types.aminmax(amin(input, dims, keepdim), amax(input, dims, keepdim))


@operator
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first greatest element along `dim`, or in the flattened tensor.

    Args:
        keepdim: keep `dim` in the result, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.argmax(dim=1)
        tensor([1, 2])
    """
    return _indexed("argmax", input.detach(), dim, keepdim, greatest=True)[1]


@operator
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first least element along `dim`, or in the flattened tensor.

    Args:
        keepdim: keep `dim` in the result, with size 1.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.argmin(dim=1)
        tensor([0, 1])
    """
    return _indexed("argmin", input.detach(), dim, keepdim, greatest=False)[1]
