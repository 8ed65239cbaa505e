"""Activations. Each has a primitive for its gradient too, so that either direction is one pass over memory."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._codegen.builder import select
from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._kernels import activations as formulas
from evenflame._kernels import functions
from evenflame._kernels.elementwise import Formula
from evenflame._ops.arithmetic import zero_gradient
from evenflame._ops.elementary.gaussian import normal_density
from evenflame._ops.pointwise import Pointwise, floating, numeric, only_floating


def _smooth(
    name: str, formula: Formula, gradient: Formula, curvature: Callable[[Tensor], Tensor], cost: float
) -> Pointwise:
    """An activation without parameters, whose gradient is a function of its input."""
    backward: Pointwise = Pointwise(
        f"{name}_backward",
        gradient,
        lambda grad, x: backward(grad, x),
        lambda grad, upstream, x: grad * upstream * curvature(x),
        cost=cost,
    )
    return Pointwise(name, formula, lambda grad, x: backward(grad, x), promotion=only_floating, cost=cost)


def _logistic_slope(x: Tensor) -> Tensor:
    return x.sigmoid() * (-x).sigmoid()


def _gated_curvature(x: Tensor, gate: Tensor, slope: Tensor | float, bend: Tensor | float) -> Tensor:
    """The second derivative of `x * sigmoid(gate)`, given the first two of `gate`."""
    return _logistic_slope(gate) * (2 * slope + x * (bend - slope * slope * (gate / 2).tanh()))


def _gelu_tanh_curvature(x: Tensor) -> Tensor:
    linear, cubic = formulas.GELU_LINEAR, formulas.GELU_CUBIC
    return _gated_curvature(x, x * (linear + cubic * x * x), linear + 3 * cubic * x * x, 6 * cubic * x)


def _mish_curvature(x: Tensor) -> Tensor:
    gate, slope = (-LOG_SIGMOID(-x)).tanh(), x.sigmoid()
    return (1 - gate * gate) * slope * (2 + x * (1 - slope - 2 * gate * slope))


GELU = _smooth("gelu", formulas.gelu, formulas.gelu_gradient, lambda x: normal_density(x) * (2 - x * x), 20)
GELU_TANH = _smooth("gelu_tanh", formulas.gelu_tanh, formulas.gelu_tanh_gradient, _gelu_tanh_curvature, 20)
SILU = _smooth("silu", formulas.silu, formulas.silu_gradient, lambda x: _gated_curvature(x, x, 1, 0), 16)
MISH = _smooth("mish", formulas.mish, formulas.mish_gradient, _mish_curvature, 20)
LOG_SIGMOID = _smooth(
    "log_sigmoid", formulas.log_sigmoid, formulas.log_sigmoid_gradient, lambda x: -_logistic_slope(x), 30
)
HARDSIGMOID = _smooth("hardsigmoid", formulas.hardsigmoid, formulas.hardsigmoid_gradient, zero_gradient, 6)
HARDSWISH = _smooth(
    "hardswish", formulas.hardswish, formulas.hardswish_gradient, lambda x: (x.abs() < 3).to(x.dtype) / 3, 6
)

_SIGMOID_BACKWARD: Pointwise = Pointwise(
    "sigmoid_backward",
    formulas.sigmoid_gradient,
    lambda grad, y: _SIGMOID_BACKWARD(grad, y),
    lambda grad, upstream, y: grad * upstream * (1 - 2 * y),
)
SIGMOID = Pointwise(
    "sigmoid", functions.sigmoid, lambda grad, result: _SIGMOID_BACKWARD(grad, result), promotion=floating, cost=16
)
_TANH_BACKWARD: Pointwise = Pointwise(
    "tanh_backward",
    formulas.tanh_gradient,
    lambda grad, y: _TANH_BACKWARD(grad, y),
    lambda grad, upstream, y: grad * upstream * (-2 * y),
)
TANH = Pointwise("tanh", functions.tanh, lambda grad, result: _TANH_BACKWARD(grad, result), promotion=floating, cost=16)
_RELU_BACKWARD: Pointwise = Pointwise(
    "relu_backward", formulas.relu_gradient, lambda grad, y: _RELU_BACKWARD(grad, y), zero_gradient
)
RELU = Pointwise("relu", formulas.relu, lambda grad, result: _RELU_BACKWARD(grad, result), promotion=numeric)

_LEAKY_RELU_BACKWARD: Pointwise = Pointwise(
    "leaky_relu_backward",
    formulas.leaky_relu_gradient,
    lambda grad, x, slope: _LEAKY_RELU_BACKWARD(grad, x, slope),
    zero_gradient,
    lambda grad, upstream, x: ops.where(x > 0, 0.0, grad * upstream),
)
LEAKY_RELU = Pointwise(
    "leaky_relu",
    formulas.leaky_relu,
    lambda grad, x, slope: _LEAKY_RELU_BACKWARD(grad, x, slope),
    lambda grad, x: ops.where(x > 0, 0.0, grad * x),
    promotion=only_floating,
)
_HARDTANH_BACKWARD: Pointwise = Pointwise(
    "hardtanh_backward",
    formulas.hardtanh_gradient,
    lambda grad, x, low, high: _HARDTANH_BACKWARD(grad, x, low, high),
    zero_gradient,
)
HARDTANH = Pointwise(
    "hardtanh", formulas.hardtanh, lambda grad, x, low, high: _HARDTANH_BACKWARD(grad, x, low, high), promotion=numeric
)
_ELU_BACKWARD: Pointwise = Pointwise(
    "elu_backward",
    formulas.elu_gradient,
    lambda grad, x, depth, scale, rate: _ELU_BACKWARD(grad, x, depth, scale, rate),
    lambda grad, x, rate, result: ops.where(x > 0, 0.0, grad * result * rate),
    cost=12,
)
ELU = Pointwise(
    "elu",
    formulas.elu,
    lambda grad, x, depth, scale, rate: _ELU_BACKWARD(grad, x, depth, scale, rate),
    promotion=only_floating,
    cost=12,
)
_SOFTPLUS_BACKWARD: Pointwise = Pointwise(
    "softplus_backward",
    formulas.softplus_gradient,
    lambda grad, x, beta, threshold: _SOFTPLUS_BACKWARD(grad, x, beta, threshold),
    lambda grad, x, beta, threshold, result: ops.where(
        x * beta > threshold, 0.0, grad * result * beta * (x * -beta).sigmoid()
    ),
    cost=16,
)
SOFTPLUS = Pointwise(
    "softplus",
    formulas.softplus,
    lambda grad, x, beta, threshold: _SOFTPLUS_BACKWARD(grad, x, beta, threshold),
    promotion=only_floating,
    cost=30,
)


def _as_compared(x: Tensor) -> Tensor:
    """The forward pass compares in float32. Comparing 16-bit tensors would round the threshold first."""
    return x.to(dtypes.at_least_float32(x.dtype))


def _shrink_gradient(grad: Tensor, x: Tensor, width: float) -> Tensor:
    return ops.where(_as_compared(x).abs() <= width, 0.0, grad)


HARDSHRINK = Pointwise("hardshrink", formulas.hardshrink, _shrink_gradient, promotion=only_floating)
SOFTSHRINK = Pointwise("softshrink", formulas.softshrink, _shrink_gradient, promotion=only_floating)
THRESHOLD = Pointwise(
    "threshold",
    lambda x, threshold, value: select(x <= threshold, value, x),
    lambda grad, x, threshold: ops.where(_as_compared(x) <= threshold, 0.0, grad),
    promotion=numeric,
)
