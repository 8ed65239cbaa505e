"""The greatest or least element of each line, with its position. NaN beats every number."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import I32, I64, Buffer, Plan, Scalar, Span, Value, is_nan, select, vector
from evenflame._kernels.lines import GREATEST, LEAST, Fold, Line, Track, map_lines


def position_type(length: int) -> Scalar:
    """Narrow positions fill a vector as floats do. The margin is for lanes that run past the end."""
    return I32 if length < 1 << 30 else I64


def positions_of(at: Span, counter: Scalar) -> Value:
    assert isinstance(at.start, Value)
    return vector(range(at.lanes), counter) + at.start.to(counter)


def _first_extreme(line: Line, value: Track | None, index: Track, x: Track, *, fold: Fold, counter: Scalar) -> None:
    best = line.fold(fold, lambda at: x[at])

    def position_if_best(at: Span) -> Value:
        return select((x[at] == best) | is_nan(x[at]), positions_of(at, counter), counter.highest)

    index.set(line.fold(LEAST, position_if_best, counter))
    if value is not None:
        value.set(best)


def first_extreme(
    plan: Plan, x: Buffer, values: Buffer | None, indices: Buffer, dims: Sequence[int], *, greatest: bool
) -> None:
    """Plan the extreme over the adjacent `dims`, and the row-major position of its first occurrence."""
    fold, counter = GREATEST if greatest else LEAST, position_type(x.numel)
    map_lines(plan, _first_extreme, [values, indices], [x], dims, cost=4, fold=fold, counter=counter)
