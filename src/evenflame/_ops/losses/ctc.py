"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call, Gradients
from evenflame._core.operators import decomposed, ops, overridable
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tangents import has_tangent
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.ctc import trellis
from evenflame._ops.assertions import Assert
from evenflame._ops.gathering import Gather
from evenflame._ops.losses.base import WEIGHTED, reduced
from evenflame._ops.reductions.base import check_floating

Lengths = Tensor | Sequence[int] | int


@record
class Trellis(Primitive):
    """From emissions, labels and boxes to totals and arrivals: see `trellis`."""

    saved_operands = (0, 1, 2)
    saved_outputs = (0, 1)

    def infer(self, emissions: TensorType, labels: TensorType, boxes: TensorType) -> tuple[TensorType, TensorType]:
        return emissions.new(emissions.shape[:1]), emissions.new()

    def lower(self, plan: Plan, emissions: Buffer, labels: Buffer, boxes: Buffer, out: tuple[Buffer, Buffer]) -> None:
        trellis(plan, emissions, labels, boxes, *out)

    def vjp(self, call: Call, grad: Tensor, of_arrivals: Tensor | None) -> Gradients:
        if of_arrivals is not None or has_tangent(call.operands[0]):
            raise NotImplementedError("ctc_loss: the second derivative is not implemented.")
        (emissions, labels, boxes), (totals, arrivals) = call.operands, call.outputs
        (_, steps, states), (first_step, step_stop, first_state, state_stop) = emissions.shape, boxes.unbind(1)
        mirrored = ops.stack([steps - step_stop, steps - first_step, states - state_stop, states - first_state], 1)
        departures = self(emissions.flip(1, 2), labels.flip(1), mirrored)[1].flip(1, 2)
        # The share of all paths that pass through each state. Emissions that no path meets may be NaN.
        shares = ops.where(arrivals == -math.inf, 0, (arrivals + emissions + departures - totals.view(-1, 1, 1)).exp())
        return WEIGHTED(shares, grad.view(-1, 1, 1)), None, None

    def jvp(self, call: Call, tangent: Tensor, *unused: None) -> Gradients:
        shares, *_ = self.vjp(call, tangent.new_ones(call.outputs[0].shape), None)
        return (ops.where(shares != 0, tangent, 0) * shares).sum((1, 2)), None

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        return [Axis((0, 0, 0), (0, 0))]


def _lengths(role: str, given: Lengths, like: Tensor, most: int) -> Tensor:
    return _checked_lengths(role, ops.as_tensor(given, device=like.device), like, most)


@decomposed
def _checked_lengths(role: str, given: Tensor, like: Tensor, most: int) -> Tensor:
    lengths = given.reshape(-1)
    if len(lengths) != like.shape[1] or (lengths.is_floating_point() and len(lengths)):
        raise RuntimeError(f"ctc_loss: {role} must be {like.shape[1]} integers, but got {lengths._type}.")
    Assert(f"ctc_loss: {role} must be from 0 to {most}.")((lengths >= 0) & (lengths <= most))
    return lengths.long()


def _padded(targets: Tensor, lengths: Tensor) -> Tensor:
    """Targets that lie end to end, as one row for each sample."""
    if int(lengths.sum()) != len(targets):
        raise RuntimeError(f"ctc_loss: target_lengths add up to {int(lengths.sum())}, but targets has {len(targets)}.")
    longest = int(lengths.max()) if len(lengths) else 0
    return targets.take(((lengths.cumsum(0) - lengths).unsqueeze(1) + ops.arange(longest)).clamp_max(len(targets) - 1))


@overridable
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return minus the log-probability of all alignments of each target to `(steps, samples, classes)` scores.

    A mean first divides each loss by its target's length.
    """
    check_floating("ctc_loss", log_probs, NotImplementedError)
    x, targets = (log_probs.unsqueeze(1), targets.reshape(1, -1)) if log_probs.ndim == 2 else (log_probs, targets)
    if x.ndim != 3 or targets.ndim not in (1, 2) or (targets.ndim == 2 and len(targets) != x.shape[1]):
        raise RuntimeError(f"ctc_loss: targets {list(targets.shape)} do not suit log_probs {list(log_probs.shape)}.")
    steps, _, classes = x.shape
    if not 0 <= blank < classes:
        raise RuntimeError(f"ctc_loss: blank must be one of the {classes} classes, but got {blank}.")
    durations = _lengths("input_lengths", input_lengths, x, steps)
    lengths = _lengths("target_lengths", target_lengths, x, targets.shape[-1])
    rows = (targets if targets.ndim == 2 else _padded(targets, lengths)).long()
    losses = _losses(x, rows, durations, lengths, blank, bool(zero_infinity), reduction == "mean")
    return reduced("ctc_loss", losses.view(log_probs.shape[1:-1]), reduction, log_probs)


@decomposed
def _losses(
    x: Tensor, rows: Tensor, durations: Tensor, lengths: Tensor, blank: int, zero_infinity: bool, per_label: bool
) -> Tensor:
    """The states are the labels, with a blank before, between and after them."""
    steps, samples, _ = x.shape
    rows = rows.masked_fill(ops.arange(rows.shape[1], device=x.device) >= lengths.unsqueeze(1), blank)
    interleaved = ops.stack([ops.full_like(rows, blank), rows], 2).flatten(1)
    labels = ops.cat([interleaved, rows.new_full((samples, 1), blank)], 1)
    emissions = Gather("ctc_loss", 2)(x.transpose(0, 1), labels.unsqueeze(1).expand(-1, steps, -1))
    zeros = ops.zeros_like(lengths)
    boxes = ops.stack([zeros, durations, zeros, 2 * lengths + 1], 1)
    losses = 0 - Trellis()(emissions.to(dtypes.float64), labels, boxes)[0]
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    return losses / lengths.clamp_min(1) if per_label else losses
