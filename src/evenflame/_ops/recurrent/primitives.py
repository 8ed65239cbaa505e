"""One direction of one recurrent layer, over all its steps.

Sequences are (steps, batch, features), or (packed rows, features) if there are `batch_sizes`. States are
(batch, features).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.modes import modes
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.recurrent import CELLS, Cell, History, Timeline, Weights, recur, recur_backward
from evenflame._ops.recurrent.unrolled import differentiable_gradients


@record
class _Layer(Primitive):
    mode: str
    """A key of `CELLS`."""
    is_reversed: bool

    @property
    def cell(self) -> Cell:
        return CELLS[self.mode]

    def _start(
        self, plan: Plan, sequence: Buffer, batch_sizes: Buffer | None, given: Sequence[Any], states: Sequence[Buffer]
    ) -> Timeline:
        for first, state in zip(given, states, strict=False):
            copy(plan, 0.0 if first is None else first, state)
        return Timeline.of(plan, math.prod(sequence.shape[:-1]), states[0].shape[0], batch_sizes, self.is_reversed)


def _as_rows(sequence: Buffer) -> Buffer:
    return sequence.reshape(math.prod(sequence.shape[:-1]), sequence.shape[-1])


@record
class Recurrence(_Layer):
    """From `(input, batch_sizes, h, c, *Weights)`, of which some may be None, to the last states and the output.

    With a projection, what that was given follows. So does a `History`, if it is kept for the derivative.
    """

    saved_name = "recurrent_layer"
    keeps_history: bool

    def infer(self, input: TensorType, batch_sizes: Any, h: TensorType, c: Any, *given: Any) -> tuple[TensorType, ...]:
        weights, states = Weights(*given), [h, c][: self.cell.states]
        self._check(input, batch_sizes, states, weights)
        steps, widths = input.shape[:-1], [state.shape[1] for state in states]
        results = [state.new() for state in states]
        results += [input.new((*steps, width)) for width in widths[: 2 if weights.projection else 1]]
        if self.keeps_history:
            results.append(input.new((*steps, self.cell.kept * widths[-1]), dtypes.at_least_float32(input.dtype)))
            results += [input.new((*steps, width)) for width in widths]
        return tuple(results)

    def _check(self, input: TensorType, batch_sizes: Any, states: Sequence[TensorType], weights: Weights) -> None:
        if batch_sizes is not None and (batch_sizes.dtype is not dtypes.int64 or batch_sizes.ndim != 1):
            raise RuntimeError(f"{self.mode}: batch_sizes must be a vector of int64, but got {batch_sizes}.")
        if input.ndim != (2 if batch_sizes else 3) or weights.hidden.ndim != 2 or any(x.ndim != 2 for x in states):
            raise RuntimeError(f"{self.mode}: cannot run on {input} from states {states} by weight {weights.hidden}.")
        if not (batch_sizes or input).shape[0]:
            raise RuntimeError(f"{self.mode}: a sequence must have at least one step, but the input is {input}.")
        if not input.dtype.is_floating_point:
            raise RuntimeError(f"{self.mode}: the input must be floating-point, but got {input}.")
        batch, (sums, width) = states[0].shape[0] if batch_sizes else input.shape[1], weights.hidden.shape
        units = sums // self.cell.gates if weights.projection and self.cell.states == 2 else width
        sums = self.cell.gates * units
        expected = {
            "weight_ih": (weights.input, (sums, input.shape[-1])),
            "weight_hh": (weights.hidden, (sums, width)),
            "bias_ih": (weights.input_bias, (sums,)),
            "bias_hh": (weights.hidden_bias, (sums,)),
            "weight_hr": (weights.projection, (width, units) if self.cell.states == 2 else "absent"),
            "the hidden state": (states[0], (batch, width)),
            "the cell state": (states[-1], (batch, units)),
        }
        for name, (x, shape) in expected.items():
            if x is not None and (x.shape != shape or x.dtype is not input.dtype):
                raise RuntimeError(f"{self.mode}: for input {input}, {name} must be {input.dtype} {shape}, not {x}.")

    def lower(self, plan: Plan, input: Buffer, batch_sizes: Any, h: Buffer, c: Any, *given: Any, out: Any) -> None:
        weights, states, sequences = Weights(*given), out[: self.cell.states], map(_as_rows, out[self.cell.states :])
        outputs = [next(sequences) for _ in range(2 if weights.projection else 1)]
        history = History(next(sequences), list(sequences)) if self.keeps_history else None
        timeline = self._start(plan, input, batch_sizes, (h, c), states)
        recur(plan, self.cell, timeline, input, weights, states, outputs, history)

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        # The output is not among them, so it may be overwritten. Without a projection the last is one too many.
        return range(len(needs)), range(self.cell.states + 1, 2 * self.cell.states + 3)

    def vjp(self, call: Call, *grads: Tensor | None) -> Sequence[Tensor | None]:
        count = self.cell.states
        if modes.grad or any(isinstance(x, Tensor) and x._may_be_differentiated() for x in (*call.operands, *grads)):
            return differentiable_gradients(self.cell, self.is_reversed, call, grads[: count + 1])
        input, batch_sizes, _, _, *given = call.operands
        weights, (kept, *past) = Weights(*given), call.outputs[-count - 1 :]
        d_output = ops.zeros_like(past[0]) if grads[count] is None else grads[count]
        d_last = [*grads[:count], None][:2]
        results = RecurrenceGradient(self.mode, self.is_reversed)(
            d_output, batch_sizes, *d_last, kept, past[-1], call.operands[2], weights.hidden, weights.projection
        )
        d_first, d_x, d_other = [*results[:count], None][:2], results[count], results[-1]
        d_hidden = d_x if self.cell.adds_products else d_other

        def outer(left: Tensor, right: Tensor) -> Tensor:
            return left.flatten(0, -2).t() @ right.flatten(0, -2)

        needs = Weights(*call.needs[4:])
        d_bias = d_x.flatten(0, -2).sum(0) if needs.input_bias else None
        shares_bias = d_bias is not None and d_hidden is d_x
        return (
            d_x @ weights.input if call.needs[0] else None,
            None,
            *d_first,
            outer(d_x, input) if needs.input else None,
            outer(d_hidden, past[0]) if needs.hidden else None,
            d_bias,
            (d_bias if shares_bias else d_hidden.flatten(0, -2).sum(0)) if needs.hidden_bias else None,
            outer(d_other, call.outputs[count + 1]) if needs.projection else None,
        )

    def independent_dims(self, *operands: Any) -> list[Axis]:
        return _batch_axis(operands, (1, None, 0, 0), self.infer(*operands))


@record
class RecurrenceGradient(_Layer):
    """The gradients of the first states, and those of the products that `recur_backward` names.

    The operands are `(d_output, batch_sizes, d_h, d_c, kept, past carries, h, weight_hh, weight_hr)`.
    """

    differentiable = False

    def infer(self, d_output: TensorType, *operands: Any) -> tuple[TensorType, ...]:
        *_, carries, h, hidden, projection = operands
        states = [h.new(), h.with_size(1, carries.shape[-1])][: self.cell.states]
        widths = [hidden.shape[0]] * (1 if self.cell.adds_products else 2) + ([h.shape[1]] if projection else [])
        return (*states, *(h.new((*d_output.shape[:-1], width)) for width in widths))

    def lower(self, plan: Plan, d_output: Buffer, batch_sizes: Any, *operands: Any, out: Any) -> None:
        *d_last, kept, carries, _, hidden, projection = operands
        d_states, d_products = out[: self.cell.states], list(map(_as_rows, out[self.cell.states :]))
        timeline = self._start(plan, d_output, batch_sizes, d_last, d_states)
        d_rows, kept, carries = (_as_rows(contiguous(plan, x)) for x in (d_output, kept, carries))
        weights = Weights(None, hidden, None, None, projection)
        recur_backward(plan, self.cell, timeline, d_rows, weights, d_states, d_products, History(kept, [carries]))

    def independent_dims(self, *operands: Any) -> list[Axis]:
        return _batch_axis(operands, (1, None, 0, 0, 1, 1, 0), self.infer(*operands))


def _batch_axis(operands: Sequence[Any], dims: Sequence[int | None], results: Sequence[TensorType]) -> list[Axis]:
    """`dims` has the batch dimension of the first operands. Packed sequences cannot be cut."""
    if operands[1] is not None:
        return []
    cuts = tuple(dims[at] if at < len(dims) and x is not None else None for at, x in enumerate(operands))
    return [Axis(cuts, tuple(x.ndim - 2 for x in results))]
