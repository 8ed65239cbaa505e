"""softmax and log_softmax along one dimension, and their gradients."""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Plan, Span, Value, fma
from evenflame._kernels.functions import exp_of_nonpositive, log
from evenflame._kernels.lines import ROUGH_GREATEST, Line, Track, map_lines


def _softmax(line: Line, out: Track, x: Track) -> None:
    top = line.fold(ROUGH_GREATEST, lambda at: x[at])
    holds_weights = out.element is line.element  # A 16-bit output would round them twice.

    def weight(at: Span) -> Value:
        x.prefetch_next_line(at)
        value = exp_of_nonpositive(x[at] - top)
        if holds_weights:
            out[at] = value
        return value

    scale = 1 / line.sum(weight)
    for at in line:
        out[at] = (out[at] if holds_weights else weight(at)) * scale


def log_normalizer(line: Line, x: Track) -> tuple[Value, Value]:
    """What `log_softmax` subtracts, in turn: the maximum, and the logarithm of the weights' sum."""
    top = line.fold(ROUGH_GREATEST, lambda at: x[at])

    def weight(at: Span) -> Value:
        x.prefetch_next_line(at)
        return exp_of_nonpositive(x[at] - top)

    return top, log(line.sum(weight))


def _log_softmax(line: Line, out: Track, x: Track) -> None:
    top, log_total = log_normalizer(line, x)
    for at in line:
        out[at] = x[at] - top - log_total


def _softmax_gradient(line: Line, out: Track, result: Track, grad: Track) -> None:
    expected = line.sum(lambda at: grad[at] * result[at])
    for at in line:
        out[at] = (grad[at] - expected) * result[at]


def _log_softmax_gradient(line: Line, out: Track, result: Track, grad: Track) -> None:
    total = line.sum(lambda at: grad[at])
    for at in line:
        out[at] = fma(exp_of_nonpositive(result[at]), -total, grad[at])


def softmax(plan: Plan, x: Buffer, out: Buffer, dim: int, *, logarithm: bool = False) -> None:
    map_lines(plan, _log_softmax if logarithm else _softmax, [out], [x], [dim], cost=12)


def softmax_gradient(
    plan: Plan, grad: Buffer, result: Buffer, out: Buffer, dim: int, *, logarithm: bool = False
) -> None:
    """Plan the gradient of the input, from the `result` of `softmax` and the gradient of that."""
    body, cost = (_log_softmax_gradient, 10) if logarithm else (_softmax_gradient, 4)
    map_lines(plan, body, [out], [result, grad], [dim], cost=cost)
