"""A recurrent layer replayed in operators, a step at a time, so that its gradients have gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.differentiate import grad
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._kernels.recurrent import Cell, Weights
from evenflame._ops.products.matrices import linear


def _unrolled(cell: Cell, is_reversed: bool, input: Tensor, batch_sizes: Any, *operands: Any) -> list[Tensor]:
    """The last states, and then the output."""
    states, weights = list(operands[: cell.states]), Weights(*operands[2:])
    products = linear(input, weights.input, weights.input_bias)
    steps = products.unbind() if batch_sizes is None else products.split(batch_sizes.tolist())
    order = slice(None, None, -1 if is_reversed else 1)
    outputs = []
    for x in steps[order]:
        hidden = linear(states[0][: len(x)], weights.hidden, weights.hidden_bias)
        step = cell.step(ops, x.chunk(cell.gates, 1), hidden.chunk(cell.gates, 1), states[-1][: len(x)])
        outputs.append(step.output if weights.projection is None else linear(step.output, weights.projection))
        states = [ops.cat([new, old[len(x) :]]) for new, old in zip((outputs[-1], step.carry), states, strict=False)]
    return [*states, (ops.stack if batch_sizes is None else ops.cat)(outputs[order])]


def differentiable_gradients(
    cell: Cell, is_reversed: bool, call: Call, grads: Sequence[Tensor | None]
) -> list[Tensor | None]:
    # Aliases, since an operand may itself depend on another, as a cell's state does on its weights.
    operands = [x.view_as(x) if needed else x for x, needed in zip(call.operands, call.needs, strict=True)]
    results = _unrolled(cell, is_reversed, *operands)
    used = [at for at, upstream in enumerate(grads) if upstream is not None and results[at].requires_grad]
    wanted = [x for x, needed in zip(operands, call.needs, strict=True) if needed]
    roots, upstreams = [results[at] for at in used], [grads[at] for at in used]
    found = iter(grad(roots, wanted, upstreams, create_graph=True, allow_unused=True) if used else ())
    return [next(found, None) if needed else None for needed in call.needs]
