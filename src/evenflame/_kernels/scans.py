"""Prefix scans: running sums, products and extremes. Each takes its terms strictly in order."""

from __future__ import annotations

from evenflame._codegen.builder import (
    F64,
    I64,
    Buffer,
    Plan,
    Value,
    Variable,
    as_value,
    fma,
    is_nan,
    maximum,
    select,
    when,
)
from evenflame._kernels.functions import exp_of_nonpositive, log1p
from evenflame._kernels.lines import Fold, Line, Track, map_lines


def _log_sum(x: Value, y: Value) -> Value:
    gap = select(x == y, 0, -abs(x - y))  # Equal infinities have no gap.
    return maximum(x, y) + log1p(exp_of_nonpositive(gap))


LOG_SUM = Fold(lambda element: element.lowest, _log_sum)


def _running_fold(line: Line, out: Track, x: Track, *, fold: Fold) -> None:
    total = Variable(line.uniform(fold.identity(line.element), line.element))
    for at in line:
        total.value = fold.join(total.value, x[at].to(line.element))
        out[at] = total.value


def _recurrence(line: Line, out: Track, terms: Track, factors: Track) -> None:
    total = Variable(line.uniform(0, line.element))
    for at in line:
        total.value = fma(factors[at].to(line.element), total.value, terms[at].to(line.element))
        out[at] = total.value


def _products_before(line: Line, out: Track, x: Track) -> None:
    total = Variable(line.uniform(1, line.element))
    for at in line:
        out[at] = total.value
        total.value *= x[at].to(line.element)


def _recurrence_before(line: Line, out: Track, terms: Track, factors: Track) -> None:
    total = Variable(line.uniform(0, line.element))
    for at in line:
        out[at] = total.value
        # The first factor has nothing to multiply, and may be infinite.
        factor = select(as_value(at.start) == 0, 0, factors[at].to(line.element))
        total.value = fma(factor, total.value, terms[at].to(line.element))


def _running_extreme(line: Line, values: Track, indices: Track, x: Track, *, greatest: bool) -> None:
    start = line.element.lowest if greatest else line.element.highest
    best, position = Variable(line.uniform(start, line.element)), Variable(line.uniform(0, I64))
    for at in line:
        value = x[at]
        wins = (value >= best.value if greatest else value <= best.value) | is_nan(value)
        if value.lanes == 1:
            # A new extreme is rare, so a branch is foreseen, where each selection would wait for the last.
            with when(wins):
                (x.start + at.start * x.along).prefetch()  # It has an effect, so LLVM keeps the branch.
                best.value, position.value = value, as_value(at.start)
        else:
            best.value = select(wins, value, best.value)
            position.value = select(wins, as_value(at.start), position.value)
        values[at], indices[at] = best.value, position.value


def running_fold(plan: Plan, fold: Fold, x: Buffer, out: Buffer, dim: int) -> None:
    """Floats run in float64, as a long chain needs."""
    element = F64 if out.element.is_float else out.element
    map_lines(plan, _running_fold, [out], [x], [dim], element=element, in_order=True, cost=16, fold=fold)


def recurrence(plan: Plan, terms: Buffer, factors: Buffer, out: Buffer, dim: int) -> None:
    """Plan `out[i] = terms[i] + factors[i] * out[i - 1]`, from zero."""
    map_lines(plan, _recurrence, [out], [terms, factors], [dim], element=F64, in_order=True, cost=16)


def products_before(plan: Plan, x: Buffer, out: Buffer, dim: int) -> None:
    """Plan the exclusive scan `out[i] = x[0] * ... * x[i - 1]`."""
    map_lines(plan, _products_before, [out], [x], [dim], element=F64, in_order=True, cost=16)


def recurrence_before(plan: Plan, terms: Buffer, factors: Buffer, out: Buffer, dim: int) -> None:
    """Plan the exclusive scan `out[i + 1] = terms[i] + factors[i] * out[i]`, from zero."""
    map_lines(plan, _recurrence_before, [out], [terms, factors], [dim], element=F64, in_order=True, cost=16)


def backwards(buffer: Buffer, dim: int) -> Buffer:
    strides = [-stride if at == dim else stride for at, stride in enumerate(buffer.strides)]
    return buffer.strided(buffer.shape, strides, (buffer.shape[dim] - 1) * buffer.strides[dim])


def running_extreme(plan: Plan, x: Buffer, values: Buffer, indices: Buffer, dim: int, *, greatest: bool) -> None:
    """The latest of equal elements wins, and NaN beats every number."""
    map_lines(plan, _running_extreme, [values, indices], [x], [dim], in_order=True, cost=16, greatest=greatest)
