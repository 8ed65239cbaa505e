"""Cross entropy against class indices, without storing the log-probabilities. Classes are dimension 1."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._codegen.builder import I64, Buffer, Plan, Pointer, Scalar, Value, kernel, select, spans, task_range
from evenflame._kernels.copy import contiguous
from evenflame._kernels.extremes import position_type, positions_of
from evenflame._kernels.functions import exp_of_nonpositive
from evenflame._kernels.indexed import fail_on_any
from evenflame._kernels.lines import Line, Track, map_lines
from evenflame._kernels.softmax import log_normalizer


def weighted(x: Value, weight: Value) -> Value:
    """What has no weight counts for nothing, even if it is not finite."""
    return select(weight == 0, 0, x * weight)


@kernel
def _read_targets(
    target: Pointer, weight: Pointer | None, positions: Pointer, weights: Pointer, classes: Value, ignored: Value
) -> None:
    for span in spans(*task_range(), lanes=4):
        label = span.keep(target[span].to(I64), ignored)
        counts = label != ignored
        fail_on_any(counts & ((label < 0) | (label >= classes)), label)
        positions[span] = select(counts, label, 0)
        weights[span] = counts if weight is None else weight.gather(label, counts)


def read_targets(
    plan: Plan,
    target: Buffer,
    weight: Buffer | None,
    out: tuple[Buffer, Buffer],
    classes: int,
    ignored: int,
    error: Callable[[int], Exception],
) -> None:
    """Plan each target's checked class and that class's weight. An ignored one gets class 0 and weight 0."""
    table = None if weight is None else contiguous(plan, weight)
    call = _read_targets(contiguous(plan, target), table, *out, classes, ignored)
    plan.launch(call, tasks=target.numel, cost=2, error=error)


def _loss(line: Line, loss: Track, top: Track, log_total: Track, x: Track, chosen: Track, weight: Track) -> None:
    greatest, logarithm = log_normalizer(line, x)
    loss.set(weighted(-(chosen.value - greatest - logarithm), weight.value))
    top.set(greatest)
    log_total.set(logarithm)


def _gradient(line: Line, out: Track, x: Track, *per_line: Track, counter: Scalar) -> None:
    grad, position, weight, top, log_total = (track.value for track in per_line)
    scale, chosen = weighted(grad, weight), position.to(counter)
    for at in line:
        probability = exp_of_nonpositive(x[at] - top - log_total)
        out[at] = weighted(select(positions_of(at, counter) == chosen, probability - 1, probability), scale)


def cross_entropy(plan: Plan, x: Buffer, chosen: Buffer, weights: Buffer, out: tuple[Buffer, ...]) -> None:
    """From the scores and those of the target classes, plan the losses and the two parts of `log_normalizer`."""
    map_lines(plan, _loss, out, [x, chosen, weights], [1], cost=10)


def cross_entropy_gradient(plan: Plan, x: Buffer, per_line: tuple[Buffer, ...], out: Buffer) -> None:
    """`per_line` is the losses' gradient, the targets' classes and weights, and the two parts of `log_normalizer`."""
    map_lines(plan, _gradient, [out], [x, *per_line], [1], cost=10, counter=position_type(x.shape[1]))
