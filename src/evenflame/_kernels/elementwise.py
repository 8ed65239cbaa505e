"""Apply a function of values to every element of broadcast, strided buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import (
    Buffer,
    Number,
    Plan,
    Pointer,
    Span,
    Value,
    kernel,
    loop,
    minimum,
    shuffle,
    spans,
    split_index,
    sym_min,
    target,
    tasks,
)
from evenflame._codegen.scalars import UNSIGNED_OF_SIZE
from evenflame._codegen.symbolic import is_symbolic, typical
from evenflame._kernels.iteration import Dim, Odometer, merged_dims
from evenflame._kernels.transpose import copy_transposed

Formula = Callable[..., Value | Sequence[Value]]
"""From one value of each input to one of each output. Hashable, and reused: each new one is a new kernel."""

Access = Literal["dense", "repeated", "reversed", "strided"]

_ELEMENTS_PER_TASK = 2048
_SMALLEST_TILE = 32
_WIDEST_NARROW = 7
_FEWEST_NARROW = 512
_SHORTEST_TRANSPOSED = 16
_FEWEST_TRANSPOSED, _MOST_TRANSPOSED = 1 << 15, 1 << 21  # A larger copy would add too much to the peak memory.
_BYTES_AHEAD = 2048  # A long formula fills the core's window, which then cannot reach the next loads by itself.


class Stream(NamedTuple):
    data: Any
    row_stride: Any
    column_stride: Any


def access_of(stride: int) -> Access:
    return "dense" if stride == 1 else "repeated" if stride == 0 else "strided"


def read(row: Pointer, span: Span, stride: Value, access: Access) -> Value:
    if access == "dense":
        return row[span]
    if access == "reversed" and span.mask is None:
        backwards = row[Span(1 - span.lanes - span.start, span.lanes)]
        return shuffle(backwards, backwards, range(span.lanes - 1, -1, -1))
    return row[0].splat(span.lanes) if access == "repeated" else row.gather(span.indices * stride, span.mask)


def write(row: Pointer, span: Span, stride: Value, access: Access, value: Value) -> None:
    if access == "dense":
        row[span] = value
    else:
        row.scatter(span.indices * stride, value, span.mask)


@kernel
def _elementwise(
    streams: tuple[Stream, ...],
    numbers: tuple[Value | None, ...],
    planes: Odometer,
    shape: tuple[Value, Value],
    tile: tuple[Value, Value],
    tile_counts: tuple[Value, Value],
    *,
    formula: Formula,
    accesses: tuple[Access, ...],
    narrow: int | None,
) -> None:
    """`streams` holds the outputs and then the buffer inputs; `numbers` has None where an input is a buffer.

    If `narrow` is given, each row is one vector of that many lanes.
    """
    output_count = len(streams) - sum(number is None for number in numbers)
    lanes = narrow or min(16, *(target().lanes(stream.data.element) for stream in streams))
    for task in tasks():
        band, tile_column = split_index(task, tile_counts[1])
        plane, tile_row = split_index(band, tile_counts[0])
        origins = [s.data + offset for s, offset in zip(streams, planes.offsets(plane, len(streams)), strict=True)]
        top, left = tile_row * tile[0], tile_column * tile[1]
        for row in loop(top, minimum(top + tile[0], shape[0])):
            rows = [origin + row * stream.row_stride for origin, stream in zip(origins, streams, strict=True)]
            places = list(zip(rows, (stream.column_stride for stream in streams), accesses, strict=True))
            # Loaded once: LLVM cannot tell that the stores below leave them alone.
            repeated = [start[0].splat(lanes) if access == "repeated" else None for start, _, access in places]
            for span in [Span(0, lanes)] if narrow else spans(left, minimum(left + tile[1], shape[1]), lanes=lanes):
                for start, _, access in places:
                    if access == "dense" and span.mask is None and not narrow:
                        (start + (span.start + _BYTES_AHEAD // start.element.size)).prefetch()
                loaded = (
                    read(start, span, stride, access) if same is None else same
                    for (start, stride, access), same in list(zip(places, repeated, strict=True))[output_count:]
                )
                results = formula(*(next(loaded) if number is None else number.splat(lanes) for number in numbers))
                values = [results] if isinstance(results, Value) else results
                for (start, stride, access), value in zip(places[:output_count], values, strict=True):
                    write(start, span, stride, access, value)


def _is_narrow(rows: int, columns: int) -> bool:
    """Masked vectors cost several times as much as whole ones, which repays a kernel for this width alone."""
    return not (is_symbolic(rows) or is_symbolic(columns)) and 2 <= columns <= _WIDEST_NARROW and rows >= _FEWEST_NARROW


def _laid_out_like(plan: Plan, x: Buffer, out: Buffer) -> Buffer:
    """`x`, or a copy if it is a large transposed operand. Turning it in registers is far quicker than gathering."""
    if any(map(is_symbolic, (*x.shape, *x.strides, *out.shape, *out.strides))) or x.shape != out.shape:
        return x
    if not _FEWEST_TRANSPOSED <= x.numel <= _MOST_TRANSPOSED or 0 in x.strides or x.element.kind == "complex":
        return x
    order = sorted((dim for dim in range(x.ndim) if x.shape[dim] > 1), key=lambda dim: -out.strides[dim])
    dense = [dim for dim in order if x.strides[dim] == 1]
    if not dense or dense[-1] == order[-1] or min(x.shape[dense[-1]], x.shape[order[-1]]) < _SHORTEST_TRANSPOSED:
        return x
    steps = dict(zip(order, contiguous_strides([x.shape[dim] for dim in order]), strict=True))
    room, bits = plan.temporary(x.element, (x.numel,)), UNSIGNED_OF_SIZE[x.element.size]
    copy = Buffer(room.region, x.element, x.shape, tuple(steps.get(dim, 1) for dim in range(x.ndim)), room.offset)
    return copy if copy_transposed(plan, x.bits_as(bits), copy.bits_as(bits)) else x


def map_elements(
    plan: Plan,
    formula: Formula,
    outputs: Sequence[Buffer],
    inputs: Sequence[Buffer | Number | float],
    cost: float = 1,
    error: Callable[[int], Exception] | None = None,
) -> None:
    """Plan `outputs = formula(*inputs)`. An output may be an input too, if they coincide exactly.

    `cost` is roughly the cycles that the formula takes on one vector, and `error` explains its `fail`.
    """
    first = outputs[0]
    if not first.numel:
        return
    inputs = [_laid_out_like(plan, x, first) if isinstance(x, Buffer) else x for x in inputs]
    buffers = [*outputs, *(x.expand(first.shape) for x in inputs if isinstance(x, Buffer))]
    dims = merged_dims(buffers, sorted(range(first.ndim), key=lambda dim: -first.strides[dim]))
    columns = dims.pop() if dims else Dim(1, (1,) * len(buffers))
    accesses: tuple[Access, ...] = tuple("reversed" if step == -1 else access_of(step) for step in columns.strides)
    if "strided" in accesses and dims:
        # Walk a transposed operand's own dense dimension next, so that tiles use whole cache lines of it.
        crossing = accesses.index("strided")
        dims.sort(key=lambda dim: dim.strides[crossing] == 1)
    if len(dims) > 1 and typical(dims[-1].size * columns.size) < _SMALLEST_TILE:
        # Finding a tile's place would cost more than its elements do, so a longer dimension gives the rows.
        dims.append(dims.pop(max(range(len(dims)), key=lambda at: (min(typical(dims[at].size), _SMALLEST_TILE), at))))
    rows = dims.pop() if dims else Dim(1, (0,) * len(buffers))

    width = sym_min(columns.size, 64 if "strided" in accesses and rows.size > 1 else _ELEMENTS_PER_TASK)
    height = sym_min(rows.size, _ELEMENTS_PER_TASK // width)
    tile_counts = -(-rows.size // height), -(-columns.size // width)
    call = _elementwise(
        [Stream(*fields) for fields in zip(buffers, rows.strides, columns.strides, strict=True)],
        [None if isinstance(x, Buffer) else x for x in inputs],
        Odometer.over(plan, dims),
        (rows.size, columns.size),
        (height, width),
        tile_counts,
        formula=formula,
        accesses=accesses,
        narrow=columns.size if _is_narrow(rows.size, columns.size) else None,
    )
    cycles_per_vector = cost + sum(8 if access == "strided" else 1 for access in accesses)
    task_count = math.prod(dim.size for dim in dims) * math.prod(tile_counts)
    plan.launch(call, tasks=task_count, cost=height * (1 + width / 8) * cycles_per_vector, error=error)
