"""Layer and RMS normalisation over the last dimensions. RMS does not centre: its mean counts as zero."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import Buffer, Number, Plan, Span, Value, fma, sqrt
from evenflame._kernels.lines import SUM, Line, Track, map_lines
from evenflame._kernels.reductions import reduce


def _centred(x: Value, mean: Value | None) -> Value:
    return x if mean is None else x - mean


def _times(x: Value, weight: Track | None, at: Span) -> Value:
    return x if weight is None else x * weight[at].to(x.element)


def _normalize(
    line: Line,
    out: Track,
    saved_mean: Track,
    saved_scale: Track,
    x: Track,
    weight: Track | None,
    bias: Track | None,
    eps: Value,
    *,
    centres: bool,
) -> None:
    mean = line.mean(lambda at: x[at]) if centres else None

    def square(at: Span) -> Value:
        x.prefetch_next_line(at)
        out.prefetch_next_line(at)
        deviation = _centred(x[at], mean)
        return deviation * deviation

    scale = 1 / sqrt(line.mean(square) + eps.to(line.element))
    for at in line:
        value = _times(_centred(x[at], mean) * scale, weight, at)
        out[at] = value if bias is None else value + bias[at].to(line.element)
    saved_mean.set(scale.like(0) if mean is None else mean)
    saved_scale.set(scale)


def _input_gradient(
    line: Line, out: Track, x: Track, grad: Track, saved_mean: Track | None, saved_scale: Track, weight: Track | None
) -> None:
    mean, scale = None if saved_mean is None else saved_mean.value, saved_scale.value

    def terms(at: Span) -> list[Value]:
        weighted = _times(grad[at], weight, at)
        return [weighted * _centred(x[at], mean), weighted]

    spread, shift = map(line.average, line.folds(SUM, terms, 2))
    slope = -spread * scale * scale
    for at in line:
        x.prefetch_next_line(at)
        grad.prefetch_next_line(at)
        weighted = _centred(_times(grad[at], weight, at), None if mean is None else shift)
        out[at] = fma(_centred(x[at], mean), slope, weighted) * scale


def _parameter_terms(x: Value, grad: Value, mean: Value, scale: Value) -> list[Value]:
    return [(x - mean) * scale * grad, grad]


def layer_norm(
    plan: Plan,
    x: Buffer,
    weight: Buffer | None,
    bias: Buffer | None,
    eps: Number | float,
    out: Buffer,
    statistics: tuple[Buffer, Buffer],
    dims: Sequence[int],
    *,
    centres: bool = True,
) -> None:
    """`statistics` receives each line's mean and its scale, `1 / sqrt(variance + eps)`."""
    map_lines(plan, _normalize, [out, *statistics], [x, weight, bias, eps], dims, cost=5, centres=centres)


def input_gradient(
    plan: Plan,
    grad: Buffer,
    x: Buffer,
    weight: Buffer | None,
    mean: Buffer | None,
    scale: Buffer,
    out: Buffer,
    dims: Sequence[int],
) -> None:
    """`mean` is None if the forward pass did not centre."""
    map_lines(plan, _input_gradient, [out], [x, grad, mean, scale, weight], dims, cost=6)


def parameter_gradients(
    plan: Plan, grad: Buffer, x: Buffer, mean: Buffer, scale: Buffer, weight_grad: Buffer, bias_grad: Buffer
) -> None:
    leading = x.ndim - weight_grad.ndim
    outputs = [out.expand((1,) * leading + out.shape) for out in (weight_grad, bias_grad)]
    reduce(plan, SUM, outputs, [x, grad, mean, scale], range(leading), _parameter_terms, cost=4)
