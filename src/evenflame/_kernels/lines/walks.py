"""The order of a reduction (pairwise summation over blocks), and two ways to vectorize it that both keep it.

Term i goes to lane i % 32 of block i // 512, and each lane joins its terms in order. A block's lanes
are folded in half until one is left, and neighbouring blocks join by a binary tree anchored at 0.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from evenflame._codegen.builder import (
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    as_value,
    constant,
    local_array,
    loop,
    maximum,
    minimum,
    repeat_while,
    select,
    shuffle,
    spans,
    split_index,
    when,
)
from evenflame._kernels.elementwise import Access, read, write
from evenflame._kernels.lines.folds import SUM, Fold

LANES = 32
BLOCK = 512

_TREE_DEPTH = 48
_CACHE_LINE = 64
_ROWS_AHEAD = 4
_BYTES_AHEAD = 8192

Terms = Callable[[Span], Sequence[Value]]


@dataclass(frozen=True, eq=False)
class Track:
    """One buffer's elements on a line: `track[at]`, or `track.value` if it has one for the whole line."""

    line: Line
    start: Pointer
    along: Value
    across: Value
    access: Access

    @property
    def element(self) -> Scalar:
        return self.start.element

    def __getitem__(self, at: Span) -> Value:
        return self.line.read(self, at)

    def __setitem__(self, at: Span, value: Value) -> None:
        self.line.write(self, at, value)

    @property
    def value(self) -> Value:
        return self[Span(0, 1)]

    def set(self, value: Value) -> None:
        self[Span(0, 1)] = value

    def prefetch_next_line(self, at: Span) -> None:
        """Call from a pass that is busy with arithmetic, so that memory works meanwhile."""
        if at.lanes > 1 and self.access == "dense":
            (self.start + (self.across + at.start)).prefetch()

    def prefetch_ahead(self, at: Span) -> None:
        """Call from a pass that streams from memory: hardware does not look past the end of a page."""
        if at.lanes > 1 and self.access == "dense":
            (self.start + (at.start + _BYTES_AHEAD // self.element.size)).prefetch()


class _Slots:
    """A stack array with room for one value of each of several folds at every position."""

    def __init__(self, samples: Sequence[Value], count: int) -> None:
        self._arrays = [(local_array(x.element, count * x.lanes), x.lanes) for x in samples]

    def __getitem__(self, position: Value | int) -> list[Value]:
        return [array[Span(position * lanes, lanes)] for array, lanes in self._arrays]

    def __setitem__(self, position: Value | int, values: Sequence[Value]) -> None:
        for (array, lanes), value in zip(self._arrays, values, strict=True):
            array[Span(position * lanes, lanes)] = value


def _assign(variables: Sequence[Variable], values: Sequence[Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value


def _values(variables: Sequence[Variable]) -> list[Value]:
    return [variable.value for variable in variables]


def _joined(fold: Fold, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    return [fold.join(x, y) for x, y in zip(left, right, strict=True)]


class Line(ABC):
    """Iterating gives the places `at` which tracks are indexed."""

    length: Value
    element: Scalar
    """The type that terms are converted to and joined in."""

    @abstractmethod
    def __iter__(self) -> Iterator[Span]: ...

    @abstractmethod
    def read(self, track: Track, at: Span) -> Value: ...

    @abstractmethod
    def write(self, track: Track, at: Span, value: Value) -> None: ...

    @abstractmethod
    def uniform(self, number: float, element: Scalar) -> Value:
        """A constant with as many lanes as the result of a fold."""

    @abstractmethod
    def _fold_block(self, fold: Fold, terms: Terms, empty: list[Value], start: Value, stop: Value) -> list[Value]: ...

    def sum(self, term: Callable[[Span], Value]) -> Value:
        return self.fold(SUM, term)

    def mean(self, term: Callable[[Span], Value]) -> Value:
        return self.average(self.sum(term))

    def average(self, total: Value) -> Value:
        return total / self.length.to(total.element)

    def fold(self, fold: Fold, term: Callable[[Span], Value], element: Scalar | None = None) -> Value:
        return self.folds(fold, lambda at: [term(at)], 1, element)[0]

    def folds(self, fold: Fold, terms: Terms, count: int, element: Scalar | None = None) -> list[Value]:
        """Fold `count` series of terms in one pass."""
        element = element or self.element
        empty = [self.uniform(fold.identity(element), element)] * count

        def converted(at: Span) -> list[Value]:
            return [term.to(element) for term in terms(at)]

        def block(number: Value) -> list[Value]:
            start = number * BLOCK
            return self._fold_block(fold, converted, empty, start, minimum(start + BLOCK, self.length))

        block_count = maximum(split_index(self.length + (BLOCK - 1), BLOCK)[0], 1)
        return join_as_tree(fold, block, block_count, empty)


def join_as_tree(
    fold: Fold, leaf: Callable[[Value], Sequence[Value]], count: Value, empty: Sequence[Value]
) -> list[Value]:
    """Join leaves in neighbouring pairs, then pairs of pairs, as a binary counter carries."""
    waiting, depth, carries = _Slots(empty, _TREE_DEPTH), Variable(0), Variable(0)
    totals = [Variable(value) for value in empty]
    for number in loop(count):
        _assign(totals, leaf(number))
        # The last leaf carries all the way.
        carries.value = select(number == count - 1, -1, number)
        with repeat_while(lambda: ((carries.value & 1) == 1) & (depth.value > 0)):
            depth.value -= 1
            _assign(totals, _joined(fold, waiting[depth.value], _values(totals)))
            carries.value >>= 1
        waiting[depth.value] = _values(totals)
        depth.value += 1
    return _values(totals)


class AlongLine(Line):
    """One line, with vectors of consecutive elements. A fold gives a scalar."""

    def __init__(self, length: Value, element: Scalar, width: int) -> None:
        self.length, self.element, self._width = length, element, width

    def __iter__(self) -> Iterator[Span]:
        return spans(self.length, lanes=self._width)

    def read(self, track: Track, at: Span) -> Value:
        return track.start[0] if at.lanes == 1 else read(track.start, at, track.along, track.access)

    def write(self, track: Track, at: Span, value: Value) -> None:
        write(track.start, at, track.along, "dense" if at.lanes == 1 else track.access, value)

    def uniform(self, number: float, element: Scalar) -> Value:
        return constant(number, element)

    def _fold_block(self, fold: Fold, terms: Terms, empty: list[Value], start: Value, stop: Value) -> list[Value]:
        width = self._width
        registers = [[Variable(value.splat(width)) for value in empty] for _ in range(LANES // width)]

        def absorb(span: Span) -> None:
            # The registers take turns by rotating. Folding in half pairs the same lanes from any rotation.
            oldest, *others = map(_values, registers)
            kept = [span.keep(term.splat(width), nothing) for term, nothing in zip(terms(span), empty, strict=True)]
            for register, values in zip(registers, [*others, _joined(fold, oldest, kept)], strict=True):
                _assign(register, values)

        rest = stop & -LANES
        for first in loop(start, rest, LANES):
            for offset in range(0, LANES, width):
                absorb(Span(first + offset, width))
        with when(rest < stop):
            for span in spans(rest, stop, lanes=width):
                absorb(span)
        return [_fold_in_half(fold, vectors) for vectors in zip(*map(_values, registers), strict=True)]


def _fold_in_half(fold: Fold, vectors: Sequence[Value]) -> Value:
    while half := len(vectors) // 2:
        vectors = _joined(fold, vectors[:half], vectors[half:])
    (total,) = vectors
    while half := total.lanes // 2:
        total = fold.join(shuffle(total, total, range(half)), shuffle(total, total, range(half, 2 * half)))
    return total


class AcrossLines(Line):
    """Several lines side by side, one in each lane. A fold gives a vector, and iteration is in order."""

    def __init__(self, length: Value, element: Scalar, lines: Span) -> None:
        self.length, self.element, self._lines = length, element, lines

    def __iter__(self) -> Iterator[Span]:
        return (Span(position, 1) for position in loop(self.length))

    def read(self, track: Track, at: Span) -> Value:
        row, per_cache_line = track.start + at.start * track.along, _CACHE_LINE // track.element.size
        if track.access == "dense" and self._lines.lanes >= per_cache_line:
            # Hardware does not foresee steps this long.
            for offset in range(0, self._lines.lanes, per_cache_line):
                (row + (_ROWS_AHEAD * track.along + offset)).prefetch()
        return read(row, self._lines, track.across, track.access)

    def write(self, track: Track, at: Span, value: Value) -> None:
        write(track.start + at.start * track.along, self._lines, track.across, track.access, value)

    def uniform(self, number: float, element: Scalar) -> Value:
        return constant(number, element, self._lines.lanes)

    def _fold_block(self, fold: Fold, terms: Terms, empty: list[Value], start: Value, stop: Value) -> list[Value]:
        lanes, used = _Slots(empty, LANES), minimum(stop - start, LANES)
        for lane in loop(maximum(used, 1)):
            lanes[lane] = empty
        for position in loop(start, stop):
            lane = position & (LANES - 1)
            lanes[lane] = _joined(fold, lanes[lane], terms(Span(position, 1)))
        left, half = Variable(used), Variable(LANES // 2)
        with repeat_while(lambda: left.value > 1):
            for lane in loop(left.value - half.value):
                lanes[lane] = _joined(fold, lanes[lane], lanes[lane + half.value])
            left.value = minimum(left.value, half.value)
            half.value >>= 1
        return lanes[0]


class AcrossShortLines(AcrossLines):
    """The same for a length of at most `LANES` that is fixed in the code, so that a fold stays in registers."""

    def __init__(self, length: int, element: Scalar, lines: Span) -> None:
        super().__init__(as_value(length), element, lines)
        self._count = length

    def folds(self, fold: Fold, terms: Terms, count: int, element: Scalar | None = None) -> list[Value]:
        element = element or self.element
        empty = [self.uniform(fold.identity(element), element)] * count
        places = (Span(as_value(position), 1) for position in range(self._count))
        lanes = [_joined(fold, empty, [term.to(element) for term in terms(at)]) for at in places]
        half = LANES // 2
        while len(lanes) > 1:
            pairs = zip(lanes, lanes[half:], strict=False)
            lanes = [*(_joined(fold, *pair) for pair in pairs), *lanes[max(len(lanes) - half, 0) : half]]
            half //= 2
        return lanes[0]
