"""Stacks of recurrent layers, and single steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core import dtypes
from evenflame._core.modes import modes
from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor
from evenflame._kernels.recurrent import CELLS, Weights
from evenflame._ops.random.dropout import dropout
from evenflame._ops.recurrent.primitives import Recurrence


def _run_layer(
    mode: str, is_reversed: bool, input: Tensor, batch_sizes: Tensor | None, states: Sequence[Tensor], weights: Weights
) -> Sequence[Tensor]:
    """The last states, and then the output."""
    if len(states) != (count := CELLS[mode].states):
        raise RuntimeError(f"{mode}: expected {count} state tensors, but got {len(states)}.")
    if modes.autocast is not None:  # What came before may have given 16 bits.
        input, *states = (x.to(weights.input.dtype) if x.is_floating_point() else x for x in (input, *states))
    layer = Recurrence(mode, is_reversed, keeps_history=input._may_be_saved((*states, *weights)))
    return layer(input, batch_sizes, *[*states, None][:2], *weights)[: count + 1]


def run_layers(
    mode: str,
    input: Tensor,
    batch_sizes: Tensor | None,
    states: Sequence[Tensor],
    layers: Sequence[Sequence[Weights]],
    drop_probability: float,
    run_layer: Callable[..., Sequence[Tensor]] = _run_layer,
) -> tuple[Tensor, list[Tensor]]:
    """Return the last layer's output, and the last states.

    Each of `layers` has the weights of each direction. A state has one matrix for each of those, in that order.
    """
    firsts = zip(*(state.unbind() for state in states), strict=True)
    lasts = []
    for depth, directions in enumerate(layers):
        input = dropout(input, drop_probability, training=depth > 0)
        results = [
            run_layer(mode, direction == 1, input, batch_sizes, next(firsts), weights)
            for direction, weights in enumerate(directions)
        ]
        lasts += [result[:-1] for result in results]
        input = ops.cat([result[-1] for result in results], -1) if len(results) > 1 else results[0][-1]
        del results  # Or a whole sequence would outlive its use.
    return input, [ops.stack(state) for state in zip(*lasts, strict=True)]


def run_cell(mode: str, input: Tensor, states: Sequence[Tensor], weights: Weights) -> Sequence[Tensor]:
    """Return the states after one step."""
    return _run_layer(mode, False, input.unsqueeze(0), None, states, weights)[:-1]


def _publish_cell(mode: str) -> None:
    def cell(
        input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
    ) -> Any:
        states = run_cell(mode, input, [hx] if isinstance(hx, Tensor) else hx, Weights(w_ih, w_hh, b_ih, b_hh, None))
        return states[0] if len(states) == 1 else tuple(states)

    cell.__doc__ = f"Return the state after one step of {mode}, for an input of shape (batch, features)."
    operator(method=False, name=f"{mode.lower()}_cell")(cell)


def _run_stack(
    mode: str,
    input: Tensor,
    batch_sizes: Tensor | None,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
) -> tuple[Tensor, ...]:
    directions, usual = 1 + bidirectional, 4 if has_biases else 2
    each, left_over = divmod(len(params), max(num_layers * directions, 1))
    if left_over or each not in (usual, usual + (mode == "LSTM")):
        raise RuntimeError(f"{mode.lower()}: {len(params)} parameters do not make {num_layers} such layers.")
    groups = [[*params[at : at + each], None] for at in range(0, len(params), each)]
    weights = [Weights._make([*x[:2], *(x[2:4] if has_biases else (None, None)), x[usual]]) for x in groups]
    layers = [weights[at : at + directions] for at in range(0, len(weights), directions)]
    steps, states = input.transpose(0, 1) if batch_first else input, [hx] if isinstance(hx, Tensor) else hx
    output, lasts = run_layers(mode, steps, batch_sizes, states, layers, dropout if train else 0)
    return output.transpose(0, 1) if batch_first else output, *lasts


def _publish_stack(mode: str) -> None:
    def stack(input: Tensor, *rest: Any, **keywords: Any) -> tuple[Tensor, ...]:
        is_packed = "batch_sizes" in keywords or (rest and getattr(rest[0], "dtype", None) is dtypes.int64)
        arguments: tuple[Any, ...] = rest if is_packed else (None, *rest)
        return _run_stack(mode, input, *arguments, **keywords)

    stack.__doc__ = f"""Return the output and last states of {mode} layers whose parameters are given as a flat list.

    The arguments are `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`.
    Packed data is followed by its `batch_sizes`, and has no `batch_first`.
    """
    operator(method=False, name=mode.lower())(stack)


for _mode in CELLS:
    _publish_cell(_mode)
    _publish_stack(_mode)
