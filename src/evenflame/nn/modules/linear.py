"""Fully connected layers."""

from __future__ import annotations

import math
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.nn import functional as F
from evenflame.nn import init
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

__all__ = ["Bilinear", "Identity", "Linear"]


class Identity(Module):
    """Return the input. It takes any arguments, so that it can stand in for any layer.

    Example:
        >>> x = ef.ones(2)
        >>> nn.Identity(54, unused=True)(x) is x
        True
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    """`input @ weight.T + bias`, from (*, in_features) to (*, out_features).

    Args:
        in_features: the size of the input's last dimension.
        out_features: the size of the output's.
        bias: whether to add a learnt bias.

    Example:
        >>> layer = nn.Linear(20, 30)
        >>> layer(ef.randn(8, 20)).shape, layer.weight.shape
        (torch.Size([8, 30]), torch.Size([30, 20]))
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(ops.empty(out_features, in_features, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(out_features)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """The name under which pickles hold the output projection of MultiheadAttention."""


class Bilinear(Module):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`.

    Args:
        in1_features: the size of the first input's last dimension.
        in2_features: the size of the second's.
        out_features: the size of the output's.
        bias: whether to add a learnt bias.

    Shape:
        From `(*, in1_features)` and `(*, in2_features)` to `(*, out_features)`.

    Example:
        >>> nn.Bilinear(4, 5, 6)(ef.randn(8, 4), ef.randn(8, 5)).shape
        torch.Size([8, 6])
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if in1_features <= 0:
            raise ValueError(f"Bilinear: in1_features must be positive, but got {in1_features}.")
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.weight = Parameter(ops.empty(out_features, in1_features, in2_features, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(out_features)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in1_features)
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in1_features={self.in1_features}, in2_features={self.in2_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"
