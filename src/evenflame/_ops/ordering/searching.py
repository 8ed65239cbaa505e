"""Finding values in sorted sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._codegen.symbolic import sym_int, sym_max
from evenflame._core import dtypes
from evenflame._core.operators import function, operator, ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.ordering import search
from evenflame._ops.assertions import Assert
from evenflame._ops.views import replaced


@record
class Search(Primitive):
    """From sorted rows and values of the same type to how many elements of its row come before each value."""

    right: bool
    """Whether equal elements come before."""
    differentiable = False

    def infer(self, rows: TensorType, values: TensorType) -> TensorType:
        if not rows.ndim or (rows.ndim > 1 and rows.shape[:-1] != values.shape[:-1]):
            raise RuntimeError(
                f"searchsorted: the sequence {list(rows.shape)} must be a vector, "
                f"or differ from the values {list(values.shape)} only in its last size."
            )
        return values.new(dtype=dtypes.int64)

    def lower(self, plan: Plan, rows: Buffer, values: Buffer, *, out: Buffer) -> None:
        search(plan, rows, values, out, right=self.right)

    def independent_dims(self, rows: TensorType, values: TensorType) -> list[Axis]:
        return [Axis((dim if dim < rows.ndim - 1 else None, dim), (dim,)) for dim in range(values.ndim)]

    def batching_rule(
        self, size: int, mapped: Sequence[bool], rows: TensorType, values: TensorType
    ) -> Callable[..., Any]:
        def call(all_rows: Tensor, all_values: Tensor) -> Any:
            all_values = all_values.expand(size, *values.shape)
            if rows.ndim > 1:
                return self(all_rows.expand(size, *rows.shape), all_values)
            return self(all_rows, all_values.reshape(size, values.numel)).view(all_values.shape)

        return call


def _in_one_type(first: Tensor | float, second: Tensor | float) -> list[Tensor]:
    dtype = ops.result_type(first, second)
    if not dtype.is_floating_point and not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        dtype = dtypes.int64  # The number may not fit the tensor's type.
    device = next(x.device for x in (first, second) if isinstance(x, Tensor))
    return [ops.as_tensor(x, dtype=dtype, device=device) for x in (first, second)]


@function
def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Return where each value would go in the last dimension: before equal elements, or after them if `right`.

    Example:
        >>> ef.searchsorted(ef.tensor([1, 3, 5]), ef.tensor([3, 4]))
        tensor([1, 2])
    """
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f"searchsorted: side must be 'left' or 'right' and agree with {right=}, but got {side!r}.")
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape:
            raise RuntimeError(f"searchsorted: sorter is {sorter._type}, but the sequence is {sorted_sequence._type}.")
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    positions = Search(bool(right) or side == "right")(*_in_one_type(sorted_sequence, input))
    return positions.int() if out_int32 else positions


@function
def bucketize(input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """Return `searchsorted(boundaries, input)`, for a vector of boundaries."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: boundaries must be a vector, but got shape {list(boundaries.shape)}.")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@function
def isin(
    elements: Tensor | float, test_elements: Tensor | float, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Return whether each element equals some one of `test_elements`. Neither needs to be unique."""
    wanted, known = _in_one_type(elements, test_elements)
    if not known.numel():
        return wanted.new_full(wanted.shape, invert, dtype=dtypes.bool)
    if known.numel() == 1:
        return (ops.ne if invert else ops.eq)(wanted, known.reshape(())).contiguous()
    known = known.detach().flatten().msort()
    nearest = known.take(Search(right=False)(known[:-1], wanted))
    return nearest != wanted if invert else nearest == wanted


def _owners(repeats: Tensor, output_size: int | None) -> Tensor:
    """Each position, as many times as `repeats` says."""
    if repeats.ndim != 1 or repeats.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(f"repeat_interleave: repeats must be a vector of int64 or int32, but got {repeats._type}.")
    Assert("repeat_interleave: repeats must not be negative.")(repeats >= 0)
    if output_size is None:
        output_size = sym_max(sym_int(repeats.sum()), 0)
    Assert("repeat_interleave: output_size must be the sum of repeats.")(repeats.sum() == output_size)
    return Search(right=True)(repeats.cumsum(0), ops.arange(output_size, device=repeats.device))


@operator
def repeat_interleave(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each slice of `dim`, or each element, where it stands. A lone vector of counts repeats 0, 1, 2...

    Args:
        repeats: one count, or one for each slice.
        output_size: the sum of the counts, if it is known.

    Example:
        >>> ef.tensor([7, 8]).repeat_interleave(ef.tensor([1, 3]))
        tensor([7, 8, 8, 8])
    """
    if repeats is None:
        return _owners(input, output_size).to(input.dtype)
    x, dim = (input.flatten(), 0) if dim is None else (input, wrap_dim("repeat_interleave", dim, input.ndim))
    size = x.size(dim)
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1 or repeats.numel() not in (1, size):
            raise RuntimeError(f"repeat_interleave: {repeats._type} cannot be the repeats of {size} slices.")
        return x.index_select(dim, _owners(repeats.expand(size), output_size))
    if repeats < 0 or output_size not in (None, size * repeats):
        raise RuntimeError(f"repeat_interleave: cannot repeat {size} slices {repeats} times, with {output_size=}.")
    copies = x.unsqueeze(dim + 1).expand(replaced([-1] * (x.ndim + 1), dim + 1, repeats))
    return x.new_empty(copies.shape).copy_(copies).flatten(dim, dim + 1)
