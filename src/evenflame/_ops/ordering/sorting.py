"""Sorting, whole or in part."""

from __future__ import annotations

from dataclasses import replace

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._codegen.symbolic import as_index
from evenflame._core import dtypes
from evenflame._core.operators import operator
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.ordering import order, rank
from evenflame._ops import return_types
from evenflame._ops.reductions.base import axes_apart_from


@record
class Order(Primitive):
    """The first `count` positions of a stable sort along `dim`."""

    dim: int
    descending: bool
    count: int
    differentiable = False

    def infer(self, x: TensorType) -> TensorType:
        if not 0 <= self.count <= x.shape[self.dim]:
            raise RuntimeError(f"k={self.count} is out of range for dimension {self.dim} of shape {list(x.shape)}.")
        return x.with_size(self.dim, self.count).changed(dtypes.int64)

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        order(plan, x, out, self.dim, descending=self.descending)

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return axes_apart_from([self.dim], x.ndim, 1)

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)


@record
class Rank(Primitive):
    """The position that a stable sort of the last dimension puts at a rank. Each line has its own."""

    differentiable = False

    def infer(self, x: TensorType, ranks: TensorType) -> TensorType:
        if not (x.ndim and x.shape[-1]) or ranks.shape != (*x.shape[:-1], 1) or ranks.dtype is not dtypes.int64:
            raise RuntimeError(f"{ranks} does not give a rank to each line of {x}.")
        return ranks.new()

    def lower(self, plan: Plan, x: Buffer, ranks: Buffer, *, out: Buffer) -> None:
        rank(plan, x, ranks, out)

    def independent_dims(self, x: TensorType, ranks: TensorType) -> list[Axis]:
        return axes_apart_from([x.ndim - 1], x.ndim, 2)

    def lifted(self, size: int) -> Primitive:
        return self


def first_positions(name: str, x: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    dim, lines = wrap_dim(name, dim, x.ndim), x if x.ndim else x.view(1)
    positions = Order(dim, bool(descending), lines.shape[dim] if count is None else as_index(count))(lines)
    return positions if x.ndim else positions.new_zeros(())


@operator
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> Tensor:
    """Return the positions that sort `dim`. Equal elements keep their order, whatever `stable` is.

    Example:
        >>> ef.tensor([3, 1, 2]).argsort(descending=True)
        tensor([0, 2, 1])
    """
    return first_positions("argsort", input, dim, descending)


@operator
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> return_types.sort:
    """Return the values sorted along `dim`, and their `argsort`.

    Args:
        descending: put the greatest first.
        stable: changes nothing, since equal elements always keep their order.

    Example:
        >>> values, indices = ef.tensor([3, 1, 2]).sort()
        >>> values, indices
        (tensor([1, 2, 3]), tensor([1, 2, 0]))
    """
    positions = first_positions("sort", input, dim, descending)
    return return_types.sort(input.gather(dim, positions), positions)


@operator
def msort(input: Tensor) -> Tensor:
    """Return the values sorted along the first dimension."""
    return sort(input, 0).values


@operator
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> return_types.topk:
    """Return the first `k` results of `sort`, so the earliest of equal elements. They are always sorted.

    Args:
        largest: False takes the least.

    Shape:
        Both results have size `k` along `dim`.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> values, indices = x.topk(2, dim=1)
        >>> indices
        tensor([[1, 2],
                [2, 0]])
    """
    positions = first_positions("topk", input, dim, largest, k)
    return return_types.topk(input.gather(dim, positions), positions)
