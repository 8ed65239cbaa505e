"""Apply taps along one dimension of strided buffers."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    constant,
    fma,
    kernel,
    loop,
    minimum,
    select,
    spans,
    split_index,
    target,
    tasks,
)
from evenflame._kernels.elementwise import Access, access_of, read
from evenflame._kernels.extremes import position_type
from evenflame._kernels.iteration import Dim, Odometer, merged_dims
from evenflame._kernels.resampling.filters import Taps

_ELEMENTS_PER_TASK = 4096


class _Plane(NamedTuple):
    data: Any
    along: Any
    beside: Any


class _Taps(NamedTuple):
    firsts: Any
    counts: Any
    weights: Any
    most: Any
    outputs: Any


def _empty_sum(x: Pointer, counts: Value, lanes: int) -> Variable:
    """Adding to -0.0 changes nothing, not even the sign of a zero."""
    return Variable(select(counts > 0, constant(-0.0, x.element, lanes), 0))


def _output_beside(x: _Plane, taps: _Taps, output: Value, span: Span, access: Access) -> Value:
    """One output of each of several lines."""
    first, count = taps.firsts[output].to(I64), taps.counts[output].to(I64)
    total = _empty_sum(x.data, count, span.lanes)
    for tap in loop(count):
        values = read(x.data + (first + tap) * x.along, span, x.beside, access)
        total.value = fma(values, taps.weights[tap * taps.outputs + output], total.value)
    return total.value


def _outputs_along(x: _Plane, taps: _Taps, line: Value, span: Span) -> Value:
    """Several outputs of one line."""
    firsts, counts = taps.firsts[span] * x.along.to(taps.firsts.element), taps.counts[span]
    total = _empty_sum(x.data, counts, span.lanes)
    for tap in loop(taps.most):
        exists = tap.to(counts.element) < counts
        values = (x.data + (line * x.beside + tap * x.along)).gather(firsts, exists)
        total.value = select(exists, fma(values, taps.weights[span + tap * taps.outputs], total.value), total.value)
    return total.value


@kernel
def _resample(
    x: _Plane,
    out: _Plane,
    planes: Odometer,
    taps: _Taps,
    shape: tuple[Value, Value],
    band: Value,
    bands: Value,
    *,
    along: bool,
    access: Access,
) -> None:
    """`shape` is the rows and dense columns of a plane of `out`. Either may be the resized dimension."""
    lanes = min(16, target().lanes(x.data.element))
    for task in tasks():
        plane, number = split_index(task, bands)
        source, result = planes.offsets(plane, 2)
        inputs = x._replace(data=x.data + source)
        for row in loop(number * band, minimum((number + 1) * band, shape[0])):
            start = out.data + (result + row * (out.beside if along else out.along))
            for span in spans(shape[1], lanes=lanes):
                if along:
                    start[span] = _outputs_along(inputs, taps, row, span)
                else:
                    start[span] = _output_beside(inputs, taps, row, span, access)


def resample(plan: Plan, x: Buffer, out: Buffer, dim: int, taps: Taps) -> None:
    """Plan `out`, which is dense in some order of its dimensions, and differs from `x` in size only along `dim`."""
    others = sorted((at for at in range(x.ndim) if at != dim), key=lambda at: -out.strides[at])
    *planes, beside = merged_dims([x, out], others) or [Dim(1, (0, 0))]
    along, outputs = beside.strides[1] != 1, out.shape[dim]
    rows, columns = (beside.size, outputs) if along else (outputs, beside.size)
    band = min(rows, 1 + _ELEMENTS_PER_TASK // columns)
    bands = -(-rows // band)

    counter = position_type(x.shape[dim] * max(abs(x.strides[dim]), 1))
    runs = plan.table(taps.firsts, counter), plan.table(taps.counts, counter)
    tables = _Taps(*runs, plan.table(taps.weights, x.element.computed), len(taps.weights), outputs)
    ends = (_Plane(buffer, buffer.strides[dim], step) for buffer, step in zip((x, out), beside.strides, strict=True))
    access = "strided" if along else access_of(beside.strides[0])
    call = _resample(
        *ends, Odometer.over(plan, planes), tables, (rows, columns), band, bands, along=along, access=access
    )
    cost = band * (10 + columns * len(taps.weights) * (1 if access == "strided" else 0.2))
    plan.launch(call, tasks=math.prod(plane.size for plane in planes) * bands, cost=cost)
