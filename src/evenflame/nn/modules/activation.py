"""Activation functions as layers. Pickles look for the softmax and attention layers here too."""

from __future__ import annotations

from typing import Any

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.nn import functional as F
from evenflame.nn import init
from evenflame.nn.modules._attention import MultiheadAttention  # noqa: F401
from evenflame.nn.modules._softmax import LogSoftmax, Softmax, Softmax2d, Softmin  # noqa: F401
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SELU",
    "SiLU",
    "Sigmoid",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]


class _Activation(Module):
    """Keeps its constructor's arguments as attributes, and prints them."""

    _settings: tuple[str, ...] = ()

    def _keep(self, **settings: Any) -> None:
        Module.__init__(self)
        self._settings = tuple(settings)
        vars(self).update(settings)

    def extra_repr(self) -> str:
        shown = (name for name in self._settings if name != "inplace" or self.inplace)
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)


class _InPlace(_Activation):
    def __init__(self, inplace: bool = False) -> None:
        self._keep(inplace=inplace)


class ReLU(_InPlace):
    """`max(x, 0)`.

    Args:
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.ReLU()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([0.0000, 0.5000, 3.0000])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class Hardtanh(_Activation):
    """`x`, clamped to [min_val, max_val].

    Args:
        min_val: the least result.
        max_val: the greatest result.
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Hardtanh()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-1.0000,  0.5000,  1.0000])
    """

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self._keep(min_val=min_val, max_val=max_val, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    """`x`, clamped to [0, 6].

    Args:
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.ReLU6()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([0.0000, 0.5000, 3.0000])
    """

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)
        self._settings = ("inplace",)


class Threshold(_Activation):
    """`x` where it is above `threshold`, and `value` elsewhere.

    Args:
        threshold: the greatest value that is replaced.
        value: what replaces it.
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Threshold(1.0, value=9.0)(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([9., 9., 3.])
    """

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        self._keep(threshold=threshold, value=value, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class LeakyReLU(_Activation):
    """`x` where it is positive, and `negative_slope * x` elsewhere.

    Args:
        negative_slope: the slope below zero.
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.LeakyReLU(0.1)(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.2000,  0.5000,  3.0000])
    """

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._keep(negative_slope=negative_slope, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class RReLU(_Activation):
    """LeakyReLU with slopes that are uniform on [lower, upper) in training, and their mean otherwise.

    Args:
        lower: the least slope.
        upper: the greatest slope.
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.RReLU(0.25, 0.75).eval()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-1.0000,  0.5000,  3.0000])
    """

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        self._keep(lower=lower, upper=upper, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class PReLU(_Activation):
    """LeakyReLU with a learnt slope: one for all, or one for each channel.

    Args:
        num_parameters: 1, or the number of channels.
        init: the first value of each slope.

    Shape:
        Any, with the channels along dimension 1. The output has the same.

    Example:
        >>> nn.PReLU()(ef.tensor([-2.0, 0.5, 3.0])).tolist()
        [-0.5, 0.5, 3.0]
    """

    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None) -> None:
        self._keep(num_parameters=num_parameters)
        self.init = init
        self.weight = Parameter(ops.empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class ELU(_Activation):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    Args:
        alpha: the size of the limit for negative inputs.
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.ELU()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.8647,  0.5000,  3.0000])
    """

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._keep(alpha=alpha, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class CELU(_Activation):
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere.

    Args:
        alpha: the size of the limit for negative inputs.
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.CELU()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.8647,  0.5000,  3.0000])
    """

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._keep(alpha=alpha, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class SELU(_InPlace):
    """ELU, scaled so that it keeps a mean of 0 and a variance of 1.

    Args:
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.SELU()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-1.5202,  0.5254,  3.1521])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


class GELU(_Activation):
    """`x` times the normal distribution's mass below it: exactly, or by the "tanh" approximation.

    Args:
        approximate: "none" or "tanh".

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.GELU()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.0455,  0.3457,  2.9960])
    """

    def __init__(self, approximate: str = "none") -> None:
        self._keep(approximate=approximate)

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


class SiLU(_InPlace):
    """`x * sigmoid(x)`.

    Args:
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.SiLU()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.2384,  0.3112,  2.8577])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class Mish(_InPlace):
    """`x * tanh(softplus(x))`.

    Args:
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Mish()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.2525,  0.3752,  2.9865])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


class Hardsigmoid(_InPlace):
    """`relu6(x + 3) / 6`.

    Args:
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Hardsigmoid()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([0.1667, 0.5833, 1.0000])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


class Hardswish(_InPlace):
    """`x * relu6(x + 3) / 6`.

    Args:
        inplace: overwrite the input.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Hardswish()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.3333,  0.2917,  3.0000])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Sigmoid()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([0.1192, 0.6225, 0.9526])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


class LogSigmoid(Module):
    """`log(sigmoid(x))`.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.LogSigmoid()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-2.1269, -0.4741, -0.0486])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Tanh(Module):
    """The hyperbolic tangent.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Tanh()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.9640,  0.4621,  0.9951])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


class Softplus(_Activation):
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` passes `threshold`.

    Args:
        beta: how sharp the bend is.
        threshold: past this the result is linear, which avoids overflow.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Softplus()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([0.1269, 0.9741, 3.0486])
    """

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self._keep(beta=beta, threshold=threshold)

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Softsign(Module):
    """`x / (1 + |x|)`.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Softsign()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-0.6667,  0.3333,  0.7500])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class Tanhshrink(Module):
    """`x - tanh(x)`.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Tanhshrink()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-1.0360,  0.0379,  2.0049])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


class Hardshrink(_Activation):
    """0 within `lambd` of zero, and `x` elsewhere.

    Args:
        lambd: the half-width of the range that becomes 0.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Hardshrink()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-2.,  0.,  3.])
    """

    def __init__(self, lambd: float = 0.5) -> None:
        self._keep(lambd=lambd)

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(_Activation):
    """`x`, moved towards zero by `lambd`.

    Args:
        lambd: the half-width of the range that becomes 0.

    Shape:
        Any, and the output has the same.

    Example:
        >>> nn.Softshrink()(ef.tensor([-2.0, 0.5, 3.0]))
        tensor([-1.5000,  0.0000,  2.5000])
    """

    def __init__(self, lambd: float = 0.5) -> None:
        self._keep(lambd=lambd)

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class GLU(_Activation):
    """The first half along `dim` times the sigmoid of the second half.

    Args:
        dim: the dimension to split.

    Shape:
        Any, with an even size along `dim`, which is halved.

    Example:
        >>> nn.GLU()(ef.randn(4, 6)).shape
        torch.Size([4, 3])
    """

    def __init__(self, dim: int = -1) -> None:
        self._keep(dim=dim)

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)
