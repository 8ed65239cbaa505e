"""The elementwise part of each kind of recurrent step, and its derivative.

A step gets two products for each gate: `x`, of the input, and `hidden`, of the last hidden state.
It also gets the `carry`, the state that reaches it directly: c in an LSTM, and h in the others.
`step` is written for any numbers, so that operators can replay it on tensors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import Value, fma, select
from evenflame._codegen.records import record
from evenflame._kernels.functions import tanh


class Step(NamedTuple):
    output: Any
    carry: Any
    kept: Sequence[Any]
    """What the derivative needs, beside the last carry."""


class StepGradient(NamedTuple):
    x: Sequence[Value]
    hidden: Sequence[Value]
    carry: Value


def _sigmoid_slope(y: Value) -> Value:
    return y * (1 - y)


def _tanh_slope(y: Value) -> Value:
    return fma(-y, y, 1)


@record
class Cell:
    gates: int
    kept: int
    states: int = 1
    adds_products: bool = True
    """Whether a gate sees only the sum of its two products, so that they have one gradient."""

    def step(self, functions: Any, x: Sequence[Any], hidden: Sequence[Any], carry: Any) -> Step:
        raise NotImplementedError

    def gradient(self, kept: Sequence[Value], carry: Value, d_output: Value, d_carry: Value) -> StepGradient:
        raise NotImplementedError


@record
class Elman(Cell):
    rectifies: bool = False

    def step(self, functions: Any, x: Sequence[Any], hidden: Sequence[Any], carry: Any) -> Step:
        h = (functions.relu if self.rectifies else functions.tanh)(x[0] + hidden[0])
        return Step(h, h, [h])

    def gradient(self, kept: Sequence[Value], carry: Value, d_output: Value, d_carry: Value) -> StepGradient:
        (h,) = kept
        d_sum = select(h <= 0, 0, d_output) if self.rectifies else d_output * _tanh_slope(h)
        return StepGradient([d_sum], [d_sum], d_carry)


class GatedRecurrentUnit(Cell):
    def step(self, functions: Any, x: Sequence[Any], hidden: Sequence[Any], carry: Any) -> Step:
        r, z = (functions.sigmoid(x[gate] + hidden[gate]) for gate in range(2))
        n = functions.tanh(x[2] + r * hidden[2])
        h = (1 - z) * n + z * carry
        return Step(h, h, [r, z, n, hidden[2]])

    def gradient(self, kept: Sequence[Value], carry: Value, d_output: Value, d_carry: Value) -> StepGradient:
        r, z, n, hidden_n = kept
        d_h = d_output + d_carry
        d_n = d_h * (1 - z) * _tanh_slope(n)
        d_r, d_z = d_n * hidden_n * _sigmoid_slope(r), d_h * (carry - n) * _sigmoid_slope(z)
        return StepGradient([d_r, d_z, d_n], [d_r, d_z, d_n * r], d_h * z)


class LongShortTermMemory(Cell):
    def step(self, functions: Any, x: Sequence[Any], hidden: Sequence[Any], carry: Any) -> Step:
        i, f, o = (functions.sigmoid(x[gate] + hidden[gate]) for gate in (0, 1, 3))
        g = functions.tanh(x[2] + hidden[2])
        c = f * carry + i * g
        return Step(o * functions.tanh(c), c, [i, f, g, o])

    def gradient(self, kept: Sequence[Value], carry: Value, d_output: Value, d_carry: Value) -> StepGradient:
        i, f, g, o = kept
        squashed = tanh(f * carry + i * g)
        d_c = fma(d_output * o, _tanh_slope(squashed), d_carry)
        d_sums = [
            d_c * g * _sigmoid_slope(i),
            d_c * carry * _sigmoid_slope(f),
            d_c * i * _tanh_slope(g),
            d_output * squashed * _sigmoid_slope(o),
        ]
        return StepGradient(d_sums, d_sums, d_c * f)


CELLS = {
    "RNN_TANH": Elman(gates=1, kept=1),
    "RNN_RELU": Elman(gates=1, kept=1, rectifies=True),
    "GRU": GatedRecurrentUnit(gates=3, kept=4, adds_products=False),
    "LSTM": LongShortTermMemory(gates=4, kept=4, states=2),
}
