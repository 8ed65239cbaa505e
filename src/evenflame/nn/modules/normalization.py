"""Normalisation within each sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.shapes import as_sizes
from evenflame._core.tensor import Tensor
from evenflame.nn import functional as F
from evenflame.nn import init
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

__all__ = ["CrossMapLRN2d", "GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _Affine(Module):
    """A layer that may end by scaling and shifting."""

    def __init__(self, shape: Sequence[int], affine: bool, bias: bool, device: Any, dtype: Any) -> None:
        super().__init__()
        for name, wanted in (("weight", affine), ("bias", affine and bias)):
            self.register_parameter(name, Parameter(ops.empty(shape, device=device, dtype=dtype)) if wanted else None)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Affine):
    """`(input - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions, `normalized_shape`.

    Args:
        normalized_shape: the sizes of the last dimensions, over which the statistics are taken.
        eps: added before the root.
        elementwise_affine: whether to learn a scale for each element.
        bias: whether to learn a shift too.

    Shape:
        `(*, *normalized_shape)`, and the output has the same.

    Example:
        >>> nn.LayerNorm(3, elementwise_affine=False)(ef.tensor([[1.0, 2.0, 3.0]]))
        tensor([[-1.2247,  0.0000,  1.2247]])
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = as_sizes([normalized_shape])
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        return f"{self.normalized_shape}, eps={self.eps}, {affine}"


class RMSNorm(Module):
    """`input / sqrt(mean(input ** 2) + eps) * weight` over the last dimensions, `normalized_shape`.

    Args:
        normalized_shape: the sizes of the last dimensions, over which the statistics are taken.
        eps: added before the root. By default, the dtype's epsilon.
        elementwise_affine: whether to learn a scale for each element.

    Shape:
        `(*, *normalized_shape)`, and the output has the same.

    Example:
        >>> nn.RMSNorm(2, elementwise_affine=False)(ef.tensor([[3.0, 4.0]]))
        tensor([[0.8485, 1.1314]])
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = as_sizes([normalized_shape]), eps, elementwise_affine
        weight = Parameter(ops.empty(self.normalized_shape, device=device, dtype=dtype)) if elementwise_affine else None
        self.register_parameter("weight", weight)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class GroupNorm(_Affine):
    """Normalise each of `num_groups` runs of channels of (N, C, *), then scale and shift each channel.

    Args:
        num_groups: divides `num_channels`.
        num_channels: C.
        eps: added to the variance.
        affine: whether to learn a scale and a shift for each channel.
        bias: whether `affine` includes the shift.

    Example:
        >>> nn.GroupNorm(2, 6)(ef.randn(4, 6, 8, 8)).shape
        torch.Size([4, 6, 8, 8])
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: num_channels ({num_channels}) must be divisible by num_groups ({num_groups})."
            )
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"affine={self.affine}, bias={self.bias is not None}"
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, {affine}"


class LocalResponseNorm(Module):
    """`input / (k + alpha * mean(input ** 2)) ** beta`, with the mean over `size` adjacent channels.

    Args:
        size: how many channels the mean takes.
        alpha: the factor of the mean.
        beta: the power.
        k: the constant term.

    Shape:
        `(N, C, *)`, and the output has the same.

    Example:
        >>> nn.LocalResponseNorm(3)(ef.randn(2, 6, 8, 8)).shape
        torch.Size([2, 6, 8, 8])
    """

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, alpha={self.alpha}, beta={self.beta}, k={self.k}"


class CrossMapLRN2d(LocalResponseNorm):
    """The older name of `LocalResponseNorm`, for images.

    Args:
        size: how many channels the mean takes.
        alpha: the factor of the mean.
        beta: the power.
        k: the constant term.

    Shape:
        `(N, C, H, W)`, and the output has the same.

    Example:
        >>> nn.CrossMapLRN2d(3)(ef.randn(2, 6, 8, 8)).shape
        torch.Size([2, 6, 8, 8])
    """
