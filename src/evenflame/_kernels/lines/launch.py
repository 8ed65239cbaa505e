"""Choose how to walk the lines of strided buffers, and launch a body on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

from evenflame._codegen.builder import (
    Buffer,
    Number,
    Plan,
    Scalar,
    Span,
    Value,
    first_lanes,
    kernel,
    loop,
    minimum,
    split_index,
    sym_max,
    sym_min,
    tasks,
)
from evenflame._codegen.symbolic import is_symbolic, typical
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.elementwise import Access, access_of
from evenflame._kernels.iteration import Dim, Odometer, merged_dims
from evenflame._kernels.lines.walks import LANES, AcrossLines, AcrossShortLines, AlongLine, Line, Track

Body = Callable[..., None]
"""Takes a `Line`, then a `Track` for each buffer, a value for each number, and None for None."""

_ELEMENTS_PER_TASK = 4096
_SHORTEST_WALK_ALONG = 8
_LONGEST_SHORT, _FEWEST_SHORT = 12, 2048
_REGISTERS_ACROSS = 4
_WIDEST_ACROSS = 128
_LIGHT_COST = 4
_MOST_SCATTERED = 4096
_SHORTEST_SCATTERING_STEP = 16


class _Stream(NamedTuple):
    data: Any
    along: Any
    across: Any


class _Walk(NamedTuple):
    kind: Literal["along", "across", "across, masked"]
    width: int
    accesses: tuple[Access, ...]
    length: int | None = None
    """That of the lines, if it is fixed in the code."""


@kernel
def _lines(
    operands: tuple[_Stream | Value | None, ...],
    planes: Odometer,
    length: Value,
    lines: tuple[Value, Value],
    lines_per_task: Value,
    tasks_per_plane: Value,
    *,
    body: Body,
    options: tuple[tuple[str, Hashable], ...],
    element: Scalar,
    walk: _Walk,
) -> None:
    streams = [operand for operand in operands if isinstance(operand, _Stream)]
    for task in tasks():
        plane, group = split_index(task, tasks_per_plane)
        offsets = planes.offsets(plane, len(streams))
        first = lines[0] + group * lines_per_task
        stop = minimum(first + lines_per_task, lines[1])
        for index in loop(first, stop, 1 if walk.kind == "along" else walk.width):
            line = _line(walk, length, element, stop - index)
            tracks = (
                Track(line, stream.data + (offset + index * stream.across), stream.along, stream.across, access)
                for stream, offset, access in zip(streams, offsets, walk.accesses, strict=True)
            )
            body(line, *(next(tracks) if isinstance(x, _Stream) else x for x in operands), **dict(options))


def _line(walk: _Walk, length: Value, element: Scalar, lines_left: Value) -> Line:
    if walk.kind == "along":
        return AlongLine(length, element, walk.width)
    if walk.length:
        return AcrossShortLines(walk.length, element, Span(0, walk.width))
    mask = first_lanes(lines_left, walk.width) if walk.kind == "across, masked" else None
    return AcrossLines(length, element, Span(0, walk.width, mask))


def map_lines(
    plan: Plan,
    body: Body,
    outputs: Sequence[Buffer | None],
    inputs: Sequence[Buffer | Number | float | None],
    dims: Sequence[int],
    *,
    element: Scalar | None = None,
    in_order: bool = False,
    cost: float = 1,
    **options: Hashable,
) -> None:
    """Plan `body(line, *outputs, *inputs, **options)` for every line over the adjacent dimensions `dims`.

    Every buffer broadcasts to the first input. Folds are in `element`, by default that input's computed type.
    With `in_order`, iterating a line gives one position at a time. `cost` is the cycles spent on one vector.
    """
    leader = inputs[0]
    assert isinstance(leader, Buffer)
    if not math.prod(size for dim, size in enumerate(leader.shape) if dim not in dims):
        return
    sources = [with_even_lines(plan, x, leader.shape, dims) if isinstance(x, Buffer) else x for x in inputs]
    results = [out and _result_for(plan, out, sources[0], dims) for out in outputs]
    operands = [x.expand(leader.shape) if isinstance(x, Buffer) else x for x in (*results, *sources)]
    buffers = [x for x in operands if isinstance(x, Buffer)]
    guide = sum(out is not None for out in outputs)
    along, across, planes = _arrange(buffers, dims, guide)
    strides = iter(zip(along.strides, across.strides, strict=True))
    streams = [_Stream(x, *next(strides)) if isinstance(x, Buffer) else x for x in operands]

    width = min(16, plan.target.lanes(leader.element))
    for walk, first, stop in _walks(along, across, guide, width, in_order, cost):
        step = 1 if walk.kind == "along" else walk.width
        per_task = sym_min(stop - first, step * sym_max(1, _ELEMENTS_PER_TASK // (step * sym_max(along.size, 16))))
        groups = -(-(stop - first) // per_task)
        sizes = along.size, (first, stop), per_task, groups
        fixed = {"body": body, "options": tuple(options.items()), "element": element or leader.element.computed}
        call = _lines(streams, Odometer.over(plan, planes), *sizes, walk=walk, **fixed)
        cycles = per_task * (4 + along.size / 8) * (cost + 8 * walk.accesses.count("strided"))
        plan.launch(call, tasks=groups * math.prod(dim.size for dim in planes), cost=cycles)
    for result, out in zip(results, outputs, strict=True):
        if result is not None and out is not None:
            copy(plan, result, out)


def _result_for(plan: Plan, out: Buffer, leader: Any, dims: Sequence[int]) -> Buffer:
    """`out`, or a temporary if writing each line to `out` itself would be impossible or far slower."""
    if not _has_even_lines(out, leader.shape, dims):
        return plan.temporary(out.element, out.shape)
    if len(dims) == 1 and typical(out.numel) == typical(leader.numel) > _MOST_SCATTERED:
        steps = [
            typical(x) if typical(size) > 1 else math.inf for size, x in zip(leader.shape, leader.strides, strict=True)
        ]
        order = sorted(range(leader.ndim), key=lambda dim: -steps[dim])
        if (
            out.ndim == leader.ndim
            and steps[order[-1]] == 1
            and typical(out.strides[order[-1]]) >= _SHORTEST_SCATTERING_STEP
        ):
            # One transposition in registers costs less than a body's scattered writes.
            dense = plan.temporary(out.element, [out.shape[dim] for dim in order])
            return dense.permute(*map(order.index, range(out.ndim)))
    return out


def _has_even_lines(buffer: Buffer, shape: Sequence[int], dims: Sequence[int]) -> bool:
    return 0 in shape or len(merged_dims([buffer.expand(shape)], dims)) <= 1


def with_even_lines(plan: Plan, buffer: Buffer, shape: Sequence[int], dims: Sequence[int]) -> Buffer:
    """`buffer`, or a copy of it if no one stride leads from each element of a line to the next."""
    if _has_even_lines(buffer, shape, dims):
        return buffer
    whole = buffer.expand(shape)
    needed = [size if dim in dims or whole.strides[dim] else 1 for dim, size in enumerate(shape)]
    return contiguous(plan, whole.strided(needed, whole.strides))


def _arrange(buffers: Sequence[Buffer], dims: Sequence[int], guide: int) -> tuple[Dim, Dim, list[Dim]]:
    """The dimension along a line, the one that leads to the nearest line of `buffers[guide]`, and the rest."""
    leader, still = buffers[guide], (0,) * len(buffers)
    if not leader.numel:
        along = Dim(0, still)
    else:
        (along,) = merged_dims(buffers, dims) or [Dim(1, still)]
    # A broadcast dimension leads to no other line, so it goes outermost.
    others = sorted(set(range(leader.ndim)) - set(dims), key=lambda dim: -abs(leader.strides[dim] or 1 << 62))
    *planes, across = merged_dims(buffers, others) or [Dim(1, still)]
    return along, across, planes


def _are_many_and_short(along: Dim, across: Dim) -> bool:
    """Whether there are enough lines to repay a kernel for their length, which has none of the loops of a fold."""
    return not is_symbolic(along.size) and 2 <= along.size <= _LONGEST_SHORT and typical(across.size) >= _FEWEST_SHORT


def _walks(
    along: Dim, across: Dim, guide: int, width: int, in_order: bool, cost: float
) -> list[tuple[_Walk, int, int]]:
    """The walks that cover a plane, each with its range of lines."""
    runs_along = abs(along.strides[guide]) <= 1 or across.size == 1
    runs_across = across.strides[guide] == 1 and across.size > 1
    if not in_order and _are_many_and_short(along, across):
        edge, accesses = across.size - across.size % width, tuple(map(access_of, across.strides))
        short, rest = _Walk("across", width, accesses, along.size), _Walk("across, masked", width, accesses)
        return [(short, 0, edge), (rest, edge, across.size)][: 1 + (edge < across.size)]
    if not in_order and along.size >= _SHORTEST_WALK_ALONG and (runs_along or not runs_across):
        return [(_Walk("along", width, tuple(map(access_of, along.strides))), 0, across.size)]
    if across.size == 1 or (in_order and not runs_across):
        return [(_Walk("across", 1, (access_of(1),) * len(along.strides)), 0, across.size)]
    accesses = tuple(map(access_of, across.strides))
    wide = width if "strided" in accesses else _REGISTERS_ACROSS * width
    if wide > width and cost <= _LIGHT_COST and along.size > LANES:
        while wide < _WIDEST_ACROSS and across.size % (2 * wide) == 0:  # Memory sets the pace, and likes long runs.
            wide *= 2
    edge = across.size - across.size % wide
    rest = _Walk("across, masked" if across.size % width else "across", width, accesses)
    walks = [(_Walk("across", wide, accesses), 0, edge), (rest, edge, across.size)]
    return [(walk, first, stop) for walk, first, stop in walks if first < stop]
