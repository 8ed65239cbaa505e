"""Normalisation of each channel of each sample by its own statistics."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.nn import functional as F
from evenflame.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.ndim == self._get_no_batch_dim():
            return self._apply_instance_norm(input.unsqueeze(0)).squeeze(0)
        return self._apply_instance_norm(input)

    def _get_no_batch_dim(self) -> int:
        return self._ranks[0]

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        if self.affine and input.shape[1] != self.num_features:
            raise ValueError(f"{type(self).__name__}: expected {self.num_features} channels, but got {input.shape[1]}.")
        running, use_input_stats = (self.running_mean, self.running_var), self.training or not self.track_running_stats
        return F.instance_norm(input, *running, self.weight, self.bias, use_input_stats, self.momentum or 0.0, self.eps)


class InstanceNorm1d(_InstanceNorm):
    """`(input - mean) / sqrt(variance + eps) * weight + bias` over the length of (N, C, L) or (C, L).

    Args:
        num_features: the number of channels, C.
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.
        bias: whether `affine` includes the shift.

    Example:
        >>> nn.InstanceNorm1d(3)(ef.randn(2, 3, 8)).shape
        torch.Size([2, 3, 8])
    """

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d` for (N, C, H, W) or (C, H, W).

    Args:
        num_features: the number of channels, C.
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.
        bias: whether `affine` includes the shift.

    Example:
        >>> nn.InstanceNorm2d(3)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 8, 8])
    """

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d` for (N, C, D, H, W) or (C, D, H, W).

    Args:
        num_features: the number of channels, C.
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.
        bias: whether `affine` includes the shift.

    Example:
        >>> nn.InstanceNorm3d(3)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 8, 8, 8])
    """

    _ranks = (4, 5)
