"""A recurrent layer replayed in operators, a step at a time, so that its gradients have gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.differentiate import pulled_back, tracked
from evenflame._core.graph import Call
from evenflame._core.interpreters import recording_inside_transforms
from evenflame._core.modes import changed_modes, modes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._kernels.recurrent import CELLS, Cell, Weights
from evenflame._ops.products.matrices import linear


def run_step_by_step(
    mode: str,
    is_reversed: bool,
    input: Tensor,
    batch_sizes: Tensor | None,
    states: Sequence[Tensor],
    weights: Weights,
    linear: Callable[[Tensor, Any, Tensor | None], Tensor],
) -> list[Tensor]:
    """The last states, and then the output, of a layer whose weights only `linear` knows how to apply."""
    return _steps(CELLS[mode], is_reversed, input, batch_sizes, states, weights, linear)


def _unrolled(cell: Cell, is_reversed: bool, input: Tensor, batch_sizes: Any, *operands: Any) -> list[Tensor]:
    return _steps(cell, is_reversed, input, batch_sizes, operands[: cell.states], Weights(*operands[2:]), linear)


def _steps(
    cell: Cell,
    is_reversed: bool,
    input: Tensor,
    batch_sizes: Tensor | None,
    states: Sequence[Tensor],
    weights: Weights,
    linear: Callable[[Tensor, Any, Tensor | None], Tensor],
) -> list[Tensor]:
    """The last states, and then the output."""
    products = linear(input, weights.input, weights.input_bias)
    steps = products.unbind() if batch_sizes is None else products.split(batch_sizes.tolist())
    order = slice(None, None, -1 if is_reversed else 1)
    outputs = []
    for x in steps[order]:
        # In a packed batch, the sequences that have ended keep their states.
        is_whole = len(x) == len(states[0])
        active = states if is_whole else [state[: len(x)] for state in states]
        hidden = linear(active[0], weights.hidden, weights.hidden_bias)
        step = cell.step(ops, x.chunk(cell.gates, 1), hidden.chunk(cell.gates, 1), active[-1])
        outputs.append(step.output if weights.projection is None else linear(step.output, weights.projection, None))
        pairs = zip((outputs[-1], step.carry), states, strict=False)
        states = [new if is_whole else ops.cat([new, old[len(x) :]]) for new, old in pairs]
    return [*states, (ops.stack if batch_sizes is None else ops.cat)(outputs[order])]


def differentiable_gradients(
    cell: Cell, is_reversed: bool, call: Call, grads: Sequence[Tensor | None]
) -> list[Tensor | None]:
    with changed_modes(grad=True), recording_inside_transforms(modes.stack):
        # Aliases, since an operand may itself depend on another, as a cell's state does on its weights.
        operands = [tracked(x) if needed else x for x, needed in zip(call.operands, call.needs, strict=True)]
        results = _unrolled(cell, is_reversed, *operands)
    wanted = [x for x, needed in zip(operands, call.needs, strict=True) if needed]
    found = iter(pulled_back(results, wanted, grads, retain_graph=True, create_graph=modes.grad))
    return [next(found, None) if needed else None for needed in call.needs]
