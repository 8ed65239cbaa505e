"""Activations, with the signatures that `nn.functional` gives them."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._core.operators import operator, ops, overridable, overridable_with_out
from evenflame._core.shapes import wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._ops.activations.primitives import (
    ELU,
    GELU,
    GELU_TANH,
    HARDSHRINK,
    HARDSIGMOID,
    HARDSWISH,
    HARDTANH,
    LEAKY_RELU,
    LOG_SIGMOID,
    MISH,
    RELU,
    SIGMOID,
    SILU,
    SOFTPLUS,
    SOFTSHRINK,
    TANH,
    THRESHOLD,
)
from evenflame._ops.pointwise import unary

SELU_SCALE = 1.0507009873554805
SELU_DEPTH = 1.7580993408473768

sigmoid = unary(
    SIGMOID,
    """Return `1 / (1 + exp(-input))`.

    Example:
        >>> ef.tensor([0.0, 2.0]).sigmoid()
        tensor([0.5000, 0.8808])
    """,
)
tanh = unary(
    TANH,
    """Return the hyperbolic tangent.

    Example:
        >>> ef.tensor([0.0, 1.0]).tanh()
        tensor([0.0000, 0.7616])
    """,
)
unary(RELU, "Return `max(input, 0)`.")


@overridable
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `max(input, 0)`.

    Args:
        inplace: overwrite the input.

    Example:
        >>> F.relu(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([0.0000, 0.5000, 3.0000])
    """
    return RELU(input, out=input if inplace else None)


@overridable
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Clamp `input` to [min_val, max_val]."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}.")
    bounds = (min_val, max_val) if input.is_floating_point() else (int(min_val), int(max_val))
    return HARDTANH(input, *bounds, out=input if inplace else None)


@overridable
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Clamp `input` to [0, 6]."""
    return hardtanh(input, 0.0, 6.0, inplace)


@overridable
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Replace each element that is not above `threshold` by `value`."""
    numbers = (threshold, value) if input.is_floating_point() else (int(threshold), int(value))
    return THRESHOLD(input, *numbers, out=input if inplace else None)


@overridable
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Return `input` where it is positive, and `negative_slope * input` elsewhere."""
    return LEAKY_RELU(input, negative_slope, out=input if inplace else None)


@operator
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Return `leaky_relu` with a learnt slope: one for all, or one for each channel (dimension 1)."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels) or weight.dtype is not input.dtype:
        raise RuntimeError(f"prelu: {input._type} needs 1 or {channels} weights of its dtype, but got {weight._type}.")
    return LEAKY_RELU(input, weight.reshape([-1, *[1] * (input.ndim - 2)] if input.ndim else []))


@overridable
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """Return `leaky_relu` with slopes that are uniform on [lower, upper) in training, and their mean otherwise."""
    if lower > upper:
        raise RuntimeError(f"rrelu: lower {lower} is greater than upper {upper}.")
    slope = ops.empty_like(input).uniform_(lower, upper) if training else (lower + upper) / 2
    return LEAKY_RELU(input, slope, out=input if inplace else None)


@overridable
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return ELU(input, alpha, 1.0, 1.0, out=input if inplace else None)


@overridable
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return ELU(input, SELU_DEPTH, SELU_SCALE, 1.0, out=input if inplace else None)


@overridable
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise RuntimeError("celu: alpha must not be 0.")
    return ELU(input, alpha, 1.0, 1 / alpha, out=input if inplace else None)


@overridable_with_out
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return `input` times the normal distribution's mass below it: exactly, or by the "tanh" approximation.

    Example:
        >>> F.gelu(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.0455,  0.3457,  2.9960])
    """
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', but got {approximate!r}.")
    return GELU(input) if approximate == "none" else GELU_TANH(input)


@overridable
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input * sigmoid(input)`.

    Args:
        inplace: overwrite the input.

    Example:
        >>> F.silu(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.2384,  0.3112,  2.8577])
    """
    return SILU(input, out=input if inplace else None)


@overridable
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input * tanh(softplus(input))`."""
    return MISH(input, out=input if inplace else None)


@overridable
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `relu6(input + 3) / 6`."""
    return HARDSIGMOID(input, out=input if inplace else None)


@overridable
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input * relu6(input + 3) / 6`."""
    return HARDSWISH(input, out=input if inplace else None)


@overridable_with_out
def logsigmoid(input: Tensor) -> Tensor:
    """Return `log(sigmoid(input))`, without underflow."""
    return LOG_SIGMOID(input)


@overridable_with_out
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return `log(1 + exp(beta * input)) / beta`, or `input` itself where `beta * input` passes `threshold`."""
    return SOFTPLUS(input, beta, threshold)


@overridable
def softsign(input: Tensor) -> Tensor:
    """Return `input / (1 + |input|)`."""
    return input / (1 + input.abs())


@overridable
def tanhshrink(input: Tensor) -> Tensor:
    """Return `input - tanh(input)`."""
    return input - input.tanh()


@operator
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero each element that lies within `lambd` of zero."""
    return HARDSHRINK(input, lambd)


@overridable_with_out
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each element towards zero by `lambd`, and no further than zero."""
    if not lambd >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, but got {lambd}.")
    return SOFTSHRINK(input, lambd)


@overridable
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Return the first half along `dim` times the sigmoid of the second half."""
    if not input.ndim or (size := input.shape[wrap_dim("glu", dim, input.ndim)]) % 2:
        raise RuntimeError(f"glu: dimension {dim} must have an even size, but got shape {list(input.shape)}.")
    values, gates = input.split([size // 2] * 2, dim)
    return values * gates.sigmoid()


def _in_place(activation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def in_place(input: Tensor, *args: float, **kwargs: float) -> Tensor:
        return activation(input, *args, **kwargs, inplace=True)

    in_place.__name__ = in_place.__qualname__ = f"{activation.__name__}_"
    in_place.__doc__ = f"Apply `{activation.__name__}` in place."
    return in_place


relu_, leaky_relu_, rrelu_ = _in_place(relu), _in_place(leaky_relu), _in_place(rrelu)
elu_, celu_, selu_ = _in_place(elu), _in_place(celu), _in_place(selu)
hardtanh_, threshold_ = _in_place(hardtanh), _in_place(threshold)

for _definition in (celu, celu_, rrelu, rrelu_, selu, selu_, threshold, threshold_):
    operator(method=False)(_definition)
