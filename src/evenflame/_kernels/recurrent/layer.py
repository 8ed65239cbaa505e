"""Plan a recurrent layer's steps as stages, forward and backward."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import Buffer, Plan, Value
from evenflame._codegen.records import record
from evenflame._kernels.activations import relu
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.elementwise import map_elements
from evenflame._kernels.functions import sigmoid, tanh
from evenflame._kernels.gemm import matmul
from evenflame._kernels.recurrent.cells import Cell
from evenflame._kernels.recurrent.gemm import product
from evenflame._kernels.recurrent.stages import Rows, elementwise
from evenflame._kernels.recurrent.timeline import Timeline, Work


class Weights(NamedTuple):
    """In the order of a module's parameters. The biases and the projection may be None."""

    input: Any
    hidden: Any
    input_bias: Any
    hidden_bias: Any
    projection: Any


class History(NamedTuple):
    """What the derivative needs of each packed row: the cell's own values, and the states that it started from."""

    kept: Buffer
    states: Sequence[Buffer]


Group = Sequence[Value]

_ROWS_WORTH_A_STAGE = 24  # From here, reading the weights at each step costs less than storing every product.
_FUNCTIONS = SimpleNamespace(relu=relu, sigmoid=sigmoid, tanh=tanh)


def _biased(products: Group, biases: Group) -> Group:
    return list(map(operator.add, products, biases)) if biases else products


@record
class _Forward:
    cell: Cell

    def __call__(self, states: Group, x: Group, x_biases: Group, hidden: Group, biases: Group) -> list[Group]:
        step = self.cell.step(_FUNCTIONS, _biased(x, x_biases), _biased(hidden, biases), states[-1])
        return [[step.carry], [step.output], [step.output], step.kept, states]


@record
class _Backward:
    cell: Cell

    def __call__(self, d_outputs: Group, d_carry: Group, carry: Group, kept: Group) -> list[Group]:
        gradient = self.cell.gradient(kept, carry[0], functools.reduce(operator.add, d_outputs), d_carry[0])
        return [[gradient.carry], gradient.x, gradient.hidden]


def _summed(terms: Group) -> list[Group]:
    return [[functools.reduce(operator.add, terms)]]


def _input_products(
    plan: Plan, timeline: Timeline, input: Buffer, weight: Buffer, step_buffer: Buffer, history: History | None
) -> tuple[Rows, list[Work]]:
    """Where a step finds them, and the stage that makes them if they are not made beforehand.

    `step_buffer` has the shape of one step's.
    """
    rows, (batch, width), keeps_packed = (
        math.prod(input.shape[:-1]),
        step_buffer.shape,
        history is None or timeline.is_short,
    )
    if rows >= _ROWS_WORTH_A_STAGE * timeline.steps:
        packed, x = (
            contiguous(plan, input).reshape(rows, input.shape[-1]),
            plan.temporary(step_buffer.element, step_buffer.shape),
        )
        return Rows.state(x), [product(plan, Rows.packed(packed), weight, Rows.state(x), batch, keeps_packed)]
    # They wait in the memory that their step's history will overwrite.
    x = history.kept.narrow(1, 0, width) if history else plan.temporary(step_buffer.element, (rows, width))
    by_step = x.strided((*input.shape[:-1], width), contiguous_strides((*input.shape[:-1], x.strides[0])))
    matmul(plan, input, weight, by_step, right_is_constant=keeps_packed)
    return Rows.packed(x), []


def recur(
    plan: Plan,
    cell: Cell,
    timeline: Timeline,
    input: Buffer,
    weights: Weights,
    states: Sequence[Buffer],
    outputs: Sequence[Buffer],
    history: History | None,
) -> None:
    """Take `states` from their first values to their last.

    `outputs` gets each row's hidden state and then, if there is a projection, what that was given.
    """
    batch, live, results = states[0].shape[0], list(map(Rows.state, states)), list(map(Rows.packed, outputs))
    keeps_packed = history is None or timeline.is_short
    products = Rows.state(plan.temporary(input.element.computed, (batch, weights.hidden.shape[0])))
    x, works = _input_products(plan, timeline, input, weights.input.permute(1, 0), products.data, history)
    x_biases, biases = (
        bias and Rows.state(contiguous(plan, bias).expand(products.data.shape))
        for bias in (weights.input_bias, weights.hidden_bias)
    )
    terms = [rows.split(cell.gates) if rows else [] for rows in (x, x_biases, products, biases)]
    kept = Rows.packed(history.kept).split(cell.kept) if history else []
    past = list(map(Rows.packed, history.states)) if history else []

    works.append(product(plan, live[0], weights.hidden.permute(1, 0), products, batch, keeps_packed))
    if weights.projection is None:
        works.append(elementwise(_Forward(cell), [live, *terms], [live[-1:], live[:1], results, kept, past]))
    else:
        works += [
            elementwise(_summed, [live[:1]], [past[:1]]),
            elementwise(_Forward(cell), [live[1:], *terms], [live[1:], [], results[1:], kept, past[1:]]),
            product(plan, results[1], weights.projection.permute(1, 0), live[0], batch, keeps_packed),
            elementwise(_summed, [live[:1]], [results[:1]]),
        ]
    timeline.sweep(plan, works)


def recur_backward(
    plan: Plan,
    cell: Cell,
    timeline: Timeline,
    d_output: Buffer,
    weights: Weights,
    d_states: Sequence[Buffer],
    d_products: Sequence[Buffer],
    history: History,
) -> None:
    """Take `d_states` from the gradients of the last states to those of the first.

    `d_products` gets the gradient of the input's product, and then of any other product whose gradient differs from it:
    a GRU's hidden one, or an LSTM's projection.
    """
    batch, d_hidden, d_rows = d_states[0].shape[0], Rows.state(d_states[0]), list(map(Rows.packed, d_products))
    d_carry = Rows.state(d_states[1] if cell.states > 1 else plan.temporary(d_states[0].element, d_states[0].shape))
    if cell.states == 1:
        copy(plan, 0.0, d_carry.data)

    works, d_outputs = [], [d_hidden, Rows.packed(d_output)]
    if weights.projection is not None:
        d_unprojected = Rows.state(plan.temporary(d_carry.data.element, d_carry.data.shape))
        works.append(elementwise(_summed, [d_outputs], [d_rows[1:]]))
        works.append(product(plan, d_rows[1], weights.projection, d_unprojected, batch, timeline.is_short))
        d_outputs = [d_unprojected]
    inputs = [d_outputs, [d_carry], [Rows.packed(history.states[-1])], Rows.packed(history.kept).split(cell.kept)]
    d_gates = [d_rows[0].split(cell.gates), [] if cell.adds_products else d_rows[1].split(cell.gates)]
    works.append(elementwise(_Backward(cell), inputs, [[d_carry], *d_gates]))
    works.append(
        product(plan, d_rows[0 if cell.adds_products else 1], weights.hidden, d_hidden, batch, timeline.is_short)
    )
    timeline.backwards().sweep(plan, works)

    if cell.states == 1:
        map_elements(plan, operator.add, [d_states[0]], [d_states[0], d_carry.data])
