"""Join tensors with no plan of their own, which would take a launch, and far longer to make, for each."""

from __future__ import annotations

import array
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from evenflame._codegen.scalars import I64, UNSIGNED_OF_SIZE
from evenflame._core.native import native
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, TensorType, tensor_type
from evenflame._kernels.concatenation import SHARED_TASKS, concatenate
from evenflame._ops.unplanned import BYTES_WORTH_THREADS, Unplanned

_SHORTEST = 12
_NARROWEST_ROWS = 4
_MOST_NARROW_ROWS = 256

_type_of, _numel_of = attrgetter("_type"), attrgetter("numel")
_concatenate = {
    (size, tasks): Unplanned(concatenate, bits, I64, I64, I64, numbers=4, tasks=tasks)
    for size, bits in UNSIGNED_OF_SIZE.items()
    for tasks in (1, SHARED_TASKS)
}


def _table(numbers: Iterable[int]) -> array.array[int]:
    return array.array("q", list(numbers))  # An array is far quicker to fill from a list than from an iterator.


class Concatenation:
    """Copies contiguous parts of `rows` rows side by side. It runs as a `Draft` does, and is never replaced."""

    derived = ()

    def __init__(self, out: TensorType, rows: int, widths: list[int], starts: Iterable[int] | None = None) -> None:
        tasks = SHARED_TASKS if out.extent > BYTES_WORTH_THREADS else 1
        self._kernel, self._sizes = (
            _concatenate[out.dtype.itemsize, tasks],
            (len(widths), rows, out.numel // rows, tasks),
        )
        self._starts = _table(itertools.accumulate(widths, initial=0) if starts is None else starts)
        self._widths = array.array("q", widths)

    @staticmethod
    def of(parts: Sequence[TensorType], dim: int, out: TensorType) -> Concatenation | None:
        if len(parts) < _SHORTEST or not out.is_contiguous or not all(_outline(x, dim) for x in set(parts)):
            return None
        return _concatenation(parts, math.prod(out.shape[:dim]), out) if parts[0].dtype is out.dtype else None

    def take_call(self) -> bool:
        return True

    def run_on(self, words: tuple[Any, ...]) -> None:
        sources = array.array("q", words)
        tables = sources.buffer_info()[0], self._starts.buffer_info()[0], self._widths.buffer_info()[0]
        self._kernel(words[-1], *tables, *self._sizes)


def _concatenation(parts: Sequence[TensorType], rows: int, out: TensorType) -> Concatenation | None:
    is_narrow = rows > _MOST_NARROW_ROWS and out.numel < _NARROWEST_ROWS * rows * len(parts)
    if is_narrow or not out.numel or (len(parts) < _SHORTEST and out.extent > BYTES_WORTH_THREADS):
        return None
    if parts[0] is parts[-1] and parts.count(parts[0]) == len(parts):
        return _of_equal_parts(out, rows, len(parts))
    return Concatenation(out, rows, list(map(_numel_of, parts)) if rows == 1 else [x.numel // rows for x in parts])


@functools.lru_cache(maxsize=16)
def _of_equal_parts(out: TensorType, rows: int, count: int) -> Concatenation:
    return Concatenation(out, rows, [out.numel // (rows * count)] * count)


@functools.lru_cache(maxsize=4096)
def _outline(x: TensorType, dim: int) -> tuple[Any, ...] | None:
    """What parts must share to be joined along `dim`: the dtype, and the sizes before and after it. None if unfit."""
    if x.place is not CPU or x.is_symbolic or x.dtype.is_complex or not x.is_contiguous or not -x.ndim <= dim < x.ndim:
        return None
    shape, dim = tuple(x.shape), dim % x.ndim
    return x.dtype, shape[:dim], shape[dim + 1 :]


def _common_outline(types: Iterable[TensorType], dim: int) -> tuple[Any, ...] | None:
    outline, *others = set(map(_outline, set(types), itertools.repeat(dim)))
    return None if others else outline


def _joined(tensors: Sequence[Tensor], types: list[TensorType], rows: int, out: TensorType) -> Tensor | None:
    if (concatenation := _concatenation(types, rows, out)) is None:
        return None
    result: Tensor = native.new_tensor(out, out.extent)
    concatenation.run_on(native.words((*tensors, result)))
    return result


def cat(tensors: Sequence[Tensor], dim: int) -> Tensor | None:
    """For unwatched tensors. None if they are better planned, or need converting, or do not fit together."""
    types = list(map(_type_of, tensors))
    if type(dim) is not int or (outline := _common_outline(types, dim)) is None:
        return None
    dtype, before, after = outline
    if not (per_position := math.prod(before + after)):
        return None
    out = tensor_type(dtype, (*before, sum(map(_numel_of, types)) // per_position, *after))
    return _joined(tensors, types, math.prod(before), out)


def stack(tensors: Sequence[Tensor], dim: int) -> Tensor | None:
    """As `cat`, for tensors of one shape and a `dim` that is not negative."""
    types = list(map(_type_of, tensors))
    first = types[0]
    if not all(x.is_contiguous and x.dtype is first.dtype and x.place is CPU for x in set(types)):
        return None
    before, after = tuple(first.shape)[:dim], tuple(first.shape)[dim:]
    out = tensor_type(first.dtype, (*before, len(types), *after))
    return None if first.dtype.is_complex else _joined(tensors, types, math.prod(before), out)


def padded(tensors: Sequence[Tensor], value: float, *, on_left: bool) -> Tensor | None:
    """As `stack`, for tensors that differ in their first size, with `value` in the gaps."""
    types = list(map(_type_of, tensors))
    if (outline := _common_outline(types, 0)) is None or not (room := max(widths := list(map(_numel_of, types)))):
        return None
    step = outline[2]
    result = tensors[0].new_full((len(types), room // math.prod(step), *step), value)
    slots = range(0, room * len(types), room)
    starts = [slot + room - width for slot, width in zip(slots, widths, strict=True)] if on_left else slots
    Concatenation(result._type, 1, widths, starts).run_on(native.words((*tensors, result)))
    return result
