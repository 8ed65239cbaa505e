"""One vector of a pool's outputs, and the three ways to read its windows. All visit taps in row-major order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    Pointer,
    Scalar,
    Span,
    Value,
    as_value,
    branches,
    loop,
    select,
    shuffle,
    vector,
)
from evenflame._codegen.scalars import UNSIGNED_OF_SIZE


class Axis(NamedTuple):
    """A kernel argument: one spatial dimension of the input, and the windows along it."""

    firsts: Any
    counts: Any
    longest: Any
    step: Any
    padding: Any
    input_size: Any
    input_stride: Any
    output_size: Any


class Extent(NamedTuple):
    """One window along one axis."""

    axis: Axis
    first: Value
    length: Value

    @staticmethod
    def of(axis: Axis, output: Value) -> Extent:
        return Extent(axis, axis.firsts[output].to(axis.step.element), axis.counts[output].to(axis.step.element))


def _taps(start: Pointer, position: Value, extents: Sequence[Extent]) -> Iterator[tuple[Pointer, Value]]:
    """Each input of a window: where it lies, and its row-major position."""
    if not extents:
        yield start, position
        return
    (axis, first, length), *inner = extents
    for index in loop(first, first + length * axis.step, axis.step):
        yield from _taps(start + index * axis.input_stride, position * axis.input_size + index, inner)


@dataclass(frozen=True, eq=False)
class Site(ABC):
    start: Pointer
    extents: Sequence[Extent]
    """Along the axes where all lanes have the same window."""
    span: Span
    counter: Scalar
    """The type of positions."""

    @abstractmethod
    def taps(self, padding: float) -> Iterator[tuple[Value, Value]]:
        """Each tap's values and their positions in the plane. Lanes without such a tap hold `padding`."""

    def first_position(self) -> Value:
        position = as_value(0)
        for axis, first, _ in self.extents:
            position = position * axis.input_size + first
        return position.to(self.counter)


class Channels(Site):
    """Adjacent channels of one output, which are dense in memory."""

    def taps(self, padding: float) -> Iterator[tuple[Value, Value]]:
        for place, position in _taps(self.start, as_value(0), self.extents):
            yield place[self.span], position.to(self.counter)


@dataclass(frozen=True, eq=False)
class Columns(Site):
    """Adjacent outputs of one row, with any windows."""

    axis: Axis

    def first_position(self) -> Value:
        return super().first_position() * self.axis.input_size.to(self.counter) + self.axis.firsts[self.span]

    def taps(self, padding: float) -> Iterator[tuple[Value, Value]]:
        axis, counter = self.axis, self.counter
        firsts, counts = axis.firsts[self.span], axis.counts[self.span]
        for row, row_start in self._rows():
            for tap in loop(axis.longest):
                exists = tap.to(counter) < counts
                columns = select(exists, firsts + (tap * axis.step).to(counter), 0)
                values = row.gather(columns.to(axis.input_stride.element) * axis.input_stride)
                yield select(exists, values, padding), row_start + columns

    def _rows(self) -> Iterator[tuple[Pointer, Value]]:
        for row, number in _taps(self.start, as_value(0), self.extents):
            yield row, (number * self.axis.input_size).to(self.counter)


@dataclass(frozen=True, eq=False)
class SlidingColumns(Columns):
    """The same, for a dense row and a small fixed stride: whole loads take the place of gathers."""

    stride: int

    def taps(self, padding: float) -> Iterator[tuple[Value, Value]]:
        axis, loaded = self.axis, self.span.lanes * self.stride
        first = self.span.start * self.stride - axis.padding
        stop = first + axis.longest * axis.step
        for inside in branches((first >= 0) & (stop - axis.step + loaded <= axis.input_size)):
            for row, row_start in self._rows():
                for column in loop(first, stop, axis.step):
                    columns = self._columns(column, self.stride)
                    values = row[Span(column, loaded, None if inside else self._exist(self._columns(column, 1)))]
                    values = shuffle(values, values, range(0, loaded, self.stride))
                    yield values if inside else select(self._exist(columns), values, padding), row_start + columns

    def _columns(self, first: Value, step: int) -> Value:
        return vector(range(0, self.span.lanes * self.stride, step), self.counter) + first.to(self.counter)

    def _exist(self, columns: Value) -> Value:
        unsigned = UNSIGNED_OF_SIZE[self.counter.size]
        return columns.bits_as(unsigned) < self.axis.input_size.to(unsigned)
