"""Activations and their gradients. A gradient takes the upstream one, then the input (x) or the result (y).

Each lets NaN through.
"""

from __future__ import annotations

from evenflame._codegen.builder import Value, fma, maximum, minimum, select
from evenflame._kernels.functions import exp, expm1, log1p, sigmoid
from evenflame._kernels.functions.floats import SQRT_HALF, SQRT_PI
from evenflame._kernels.functions.gaussian import normal_tail

NORMAL_PEAK = SQRT_HALF / SQRT_PI
GELU_LINEAR = 4 * NORMAL_PEAK
GELU_CUBIC = 0.044715 * GELU_LINEAR
"""The approximate GELU is `x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x^3)`."""

_PAST_THE_BELL = 40


def relu(x: Value) -> Value:
    return maximum(0, x)


def relu_gradient(upstream: Value, y: Value) -> Value:
    return select(y <= 0, 0, upstream)


def sigmoid_gradient(upstream: Value, y: Value) -> Value:
    return upstream * (1 - y) * y


def tanh_gradient(upstream: Value, y: Value) -> Value:
    return upstream * fma(-y, y, 1)


def gelu(x: Value) -> Value:
    size = minimum(_PAST_THE_BELL, abs(x))
    return fma(-size, normal_tail(size)[0], relu(x))


def gelu_gradient(upstream: Value, x: Value) -> Value:
    size = minimum(_PAST_THE_BELL, abs(x))
    tail, bell = normal_tail(size)
    on_the_left = fma(size * -NORMAL_PEAK, bell, tail)
    return upstream * select(x < 0, on_the_left, 1 - on_the_left)


def _gelu_gate(x: Value) -> Value:
    return sigmoid(x * fma(x * x, GELU_CUBIC, GELU_LINEAR))


def gelu_tanh(x: Value) -> Value:
    return x * _gelu_gate(x)


def gelu_tanh_gradient(upstream: Value, x: Value) -> Value:
    x = hardtanh(x, -_PAST_THE_BELL, _PAST_THE_BELL)
    gate = _gelu_gate(x)
    return upstream * gate * fma(x * (1 - gate), fma(x * x, 3 * GELU_CUBIC, GELU_LINEAR), 1)


def silu(x: Value) -> Value:
    return x * sigmoid(x)


def silu_gradient(upstream: Value, x: Value) -> Value:
    gate = sigmoid(x)
    return upstream * gate * fma(x, 1 - gate, 1)


def _mish_terms(x: Value) -> tuple[Value, Value]:
    """e and n, where `tanh(softplus(x)) = n / (n + 2)`."""
    e = exp(minimum(30, x))
    return e, e * (e + 2)


def mish(x: Value) -> Value:
    _, n = _mish_terms(x)
    return x * (n / (n + 2))


def mish_gradient(upstream: Value, x: Value) -> Value:
    e, n = _mish_terms(x)
    return upstream * (fma(minimum(30, x), 4 * e * (e + 1) / (n + 2), n) / (n + 2))


def log_sigmoid(x: Value) -> Value:
    return minimum(0, x) - log1p(exp(-abs(x)))


def log_sigmoid_gradient(upstream: Value, x: Value) -> Value:
    return upstream * sigmoid(-x)


def softplus(x: Value, beta: Value, threshold: Value) -> Value:
    return select(x * beta > threshold, x, -log_sigmoid(-x * beta) / beta)


def softplus_gradient(upstream: Value, x: Value, beta: Value, threshold: Value) -> Value:
    return upstream * select(x * beta > threshold, 1, sigmoid(x * beta))


def elu(x: Value, depth: Value, scale: Value, rate: Value) -> Value:
    return select(x > 0, x * scale, depth * expm1(x * rate))


def elu_gradient(upstream: Value, x: Value, depth: Value, scale: Value, rate: Value) -> Value:
    return upstream * select(x > 0, scale, depth * rate * exp(x * rate))


def leaky_relu(x: Value, slope: Value) -> Value:
    return select(x > 0, x, x * slope)


def leaky_relu_gradient(upstream: Value, x: Value, slope: Value) -> Value:
    return select(x > 0, upstream, upstream * slope)


def hardtanh(x: Value, low: Value | float, high: Value | float) -> Value:
    return minimum(high, maximum(low, x))


def hardtanh_gradient(upstream: Value, x: Value, low: Value, high: Value) -> Value:
    return select((x <= low) | (x >= high), 0, upstream)


def hardsigmoid(x: Value) -> Value:
    return hardtanh(x + 3, 0, 6) / 6


def hardsigmoid_gradient(upstream: Value, x: Value) -> Value:
    return select(abs(x) < 3, upstream / 6, 0)


def hardswish(x: Value) -> Value:
    return x * hardtanh(x + 3, 0, 6) / 6


def hardswish_gradient(upstream: Value, x: Value) -> Value:
    return select(x <= -3, 0, select(x >= 3, upstream, upstream * (x / 3 + 0.5)))


def hardshrink(x: Value, width: Value) -> Value:
    return select(abs(x) <= width, 0, x)


def softshrink(x: Value, width: Value) -> Value:
    return x - hardtanh(x, -width, width)
