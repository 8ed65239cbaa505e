"""The forward-backward algorithm of connectionist temporal classification (CTC), in float64 logarithms.

A path moves through a sample's states, one step at a time. It stays, moves on by one, or moves on by two
if that changes its label.
"""

from __future__ import annotations

import functools
import math
import operator

from evenflame._codegen.builder import (
    F64,
    Buffer,
    Plan,
    Pointer,
    Value,
    kernel,
    loop,
    maximum,
    minimum,
    scratch,
    select,
    spans,
    target,
    tasks,
)
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.functions import exp_of_nonpositive, log

_MARGIN = 2


def _log_sum(*terms: Value) -> Value:
    top = functools.reduce(maximum, terms)
    shift = select(top == -math.inf, 0, top)
    return log(functools.reduce(operator.add, (exp_of_nonpositive(term - shift) for term in terms))) + shift


def _range_within(ends: Pointer, size: Value) -> tuple[Value, Value]:
    first = minimum(maximum(ends[0], 0), size)
    return first, minimum(maximum(ends[1], first), size)


@kernel
def _trellis(
    emissions: Pointer, labels: Pointer, boxes: Pointer, totals: Pointer, arrivals: Pointer, steps: Value, states: Value
) -> None:
    lanes, latest = target().lanes(F64), scratch(F64) + _MARGIN
    for sample in tasks():
        first, stop = _range_within(boxes + (sample * 4 + 2), states)
        for state in loop(-_MARGIN, states):
            latest[state] = select(state == first, 0.0, -math.inf)
        own = labels + sample * states
        for step in loop(*_range_within(boxes + sample * 4, steps)):
            row = (sample * steps + step) * states
            for span in spans(first, stop, lanes=lanes):
                two_back = own.gather(maximum(span.indices - 2, 0), span.mask)
                jump = select(own[span] != two_back, latest[span + -2], -math.inf)
                arrivals[span + row] = _log_sum(latest[span], latest[span + -1], jump)
            for span in spans(first, stop, lanes=lanes):
                latest[span] = arrivals[span + row] + emissions[span + row]
        totals[sample] = _log_sum(latest[stop - 1], latest[stop - 2])


def trellis(plan: Plan, emissions: Buffer, labels: Buffer, boxes: Buffer, totals: Buffer, arrivals: Buffer) -> None:
    """Plan the log-probability of all of a sample's paths, and of those that arrive at each step and state.

    `emissions` is `(samples, steps, states)`. Each row of `boxes` is the range of steps, then of states, in use.
    """
    samples, steps, states = emissions.shape
    copy(plan, -math.inf, arrivals)
    call = _trellis(*(contiguous(plan, x) for x in (emissions, labels, boxes)), totals, arrivals, steps, states)
    plan.launch(call, tasks=samples, cost=20 * steps * states, scratch=(states + _MARGIN) * F64.size)
