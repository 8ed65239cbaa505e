"""Move values between a plane and a list of positions in it: unpooling, and the gradients of pools and unpools.

Each plane belongs to one task, which takes its list in order. So equal positions resolve one way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I64,
    U8,
    U64,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    fail,
    kernel,
    loop,
    minimum,
    round_up,
    scratch,
    select,
    spans,
    split_index,
    target,
    tasks,
    when,
)
from evenflame._kernels.copy import copy
from evenflame._kernels.iteration import merged_dims
from evenflame._kernels.lines.launch import with_even_lines

_CHANNELS_TOGETHER = 64

OutOfRange = Callable[[int], Exception]


class _Planes(NamedTuple):
    data: Any
    image_stride: Any
    channel_stride: Any
    step: Any

    def of(self, image: Value, channel: Value) -> _Planes:
        return self._replace(data=self.data + (image * self.image_stride + channel * self.channel_stride))

    def at(self, channel: Value, position: Value) -> Pointer:
        return self.data + (channel * self.channel_stride + position * self.step)


class _Sizes(NamedTuple):
    channels: Any
    groups: Any
    listed: Any
    plane: Any


def _groups(sizes: _Sizes, together: int, *arrays: _Planes) -> Iterator[tuple[Value, list[_Planes]]]:
    """For each task, its number of channels and the arrays from its first channel on."""
    for task in tasks():
        image, group = split_index(task, sizes.groups)
        first = group * together
        yield minimum(sizes.channels - first, together), [array.of(image, first) for array in arrays]


def _channels(count: Value, together: int) -> Iterator[Value]:
    return loop(count) if together > 1 else iter([count.like(0)])


def _checked(index: Value, sizes: _Sizes) -> Value:
    position = index.to(I64)
    with when(position.bits_as(U64) >= sizes.plane.bits_as(U64)):
        fail(position)
    return position


def _clear(start: Pointer, count: Value) -> None:
    for span in spans(count, lanes=target().lanes(start.element)):
        start[span] = 0


@kernel
def _place(values: _Planes, indices: _Planes, out: _Planes, sizes: _Sizes, *, adds: bool, together: int) -> None:
    """With one channel to a task, planes are dense and each is cleared here, while it is in the cache."""
    for count, (given, positions, planes) in _groups(sizes, together, values, indices, out):
        if together == 1:
            _clear(planes.data, sizes.plane)
            planes = planes._replace(step=1)
        for entry in loop(sizes.listed):
            for channel in _channels(count, together):
                destination = planes.at(channel, _checked(positions.at(channel, entry)[0], sizes))
                value = given.at(channel, entry)[0]
                destination[0] = destination[0] + value if adds else value


@kernel
def _pick(source: _Planes, indices: _Planes, out: _Planes, sizes: _Sizes, *, last_only: bool, together: int) -> None:
    taken = scratch(U8)
    for count, (planes, positions, results) in _groups(sizes, together, source, indices, out):
        if last_only:
            for start in loop(0, sizes.plane * together, 64):
                taken[Span(start, 64)] = 0
        for from_end in loop(sizes.listed):
            entry = sizes.listed - 1 - from_end
            for channel in _channels(count, together):
                position = _checked(positions.at(channel, entry)[0], sizes)
                value = planes.at(channel, position)[0]
                if last_only:
                    mark = taken + (position * together + channel)
                    value, mark[0] = select(mark[0] == 0, value, 0), 1
                results.at(channel, entry)[0] = value


def _planes(buffer: Buffer) -> _Planes | None:
    """None if no one stride leads through a plane."""
    match merged_dims([buffer], range(2, buffer.ndim)) if buffer.numel else []:
        case []:
            return _Planes(buffer, buffer.strides[0], buffer.strides[1], 1)
        case [(_, (step,))]:
            return _Planes(buffer, buffer.strides[0], buffer.strides[1], step)
    return None


def _arrays(plan: Plan, inputs: Sequence[Buffer], out: Buffer, result_element: Any) -> list[Any]:
    """The inputs and the output as planes. The last may be a temporary, which must be copied to `out`."""
    sources = [with_even_lines(plan, x, x.shape, range(2, x.ndim)) for x in inputs]
    usable = out.element is result_element and _planes(out) is not None
    return [*map(_planes, sources), _planes(out if usable else plan.temporary(result_element, out.shape))]


def _sizes(indices: Buffer, whole: Buffer, together: int) -> _Sizes:
    channels = indices.shape[1]
    return _Sizes(channels, -(-channels // together), math.prod(indices.shape[2:]), math.prod(whole.shape[2:]))


def place(plan: Plan, values: Buffer, indices: Buffer, out: Buffer, *, adds: bool, error: OutOfRange) -> None:
    """Plan zeros with `values` at `indices`. At equal indices they are added in order, or else the last one wins."""
    *inputs, result = _arrays(plan, [values, indices], out, out.element.computed if adds else out.element)
    together = 1 if result.step == 1 else _CHANNELS_TOGETHER
    if together > 1:
        copy(plan, 0, result.data)
    sizes = _sizes(indices, out, together)
    call = _place(*inputs, result, sizes, adds=adds, together=together)
    plan.launch(call, tasks=out.shape[0] * sizes.groups, cost=together * (20 + 3 * sizes.listed), error=error)
    copy(plan, result.data, out)


def pick(plan: Plan, source: Buffer, indices: Buffer, out: Buffer, *, last_only: bool, error: OutOfRange) -> None:
    """Plan the elements of `source` at `indices`. With `last_only`, all but the last of equal indices get zero."""
    planes, positions, result = _arrays(plan, [source, indices], out, out.element)
    together = 1 if planes.step == 1 else _CHANNELS_TOGETHER
    sizes = _sizes(indices, source, together)
    call = _pick(planes, positions, result, sizes, last_only=last_only, together=together)
    marks, cost = round_up(sizes.plane * together, 64) if last_only else 0, together * (20 + 3 * sizes.listed)
    plan.launch(call, tasks=out.shape[0] * sizes.groups, cost=cost, scratch=marks, error=error)
    copy(plan, result.data, out)
