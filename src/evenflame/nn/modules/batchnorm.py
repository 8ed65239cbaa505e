"""Normalisation of each channel by the statistics of the batch."""

from __future__ import annotations

from typing import Any, ClassVar

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.nn import functional as F
from evenflame.nn.modules.module import Module
from evenflame.nn.modules.normalization import _Affine

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(_Affine):
    _version = 2
    _ranks: ClassVar[tuple[int, ...]] = ()
    """The numbers of dimensions that an input may have, if there is a limit."""

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, shape, kind in [
            ("running_mean", (num_features,), dtype),
            ("running_var", (num_features,), dtype),
            ("num_batches_tracked", (), dtypes.int64),
        ]:
            self.register_buffer(name, ops.empty(shape, device=device, dtype=kind) if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        for buffer, value in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if self.track_running_stats and buffer is not None:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if self._ranks and input.ndim not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{type(self).__name__}: expected {ranks} input, but got shape {list(input.shape)}.")

    def _load_from_state_dict(self, state_dict: Any, prefix: str, local_metadata: Any, *rest: Any) -> None:
        # The first version of the format had no counter.
        if (local_metadata.get("version") or 1) < 2 and (count := self.num_batches_tracked) is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", ops.tensor(0) if count.is_meta else count)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        momentum, mean, variance = self.momentum or 0.0, self.running_mean, self.running_var
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and (count := self.num_batches_tracked) is not None:
            count.add_(1)
            if self.momentum is None:
                momentum = 1 / float(count)
        training = self.training or mean is None
        return F.batch_norm(input, mean, variance, self.weight, self.bias, training, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """`(input - mean) / sqrt(variance + eps) * weight + bias` for each channel of (N, C) or (N, C, L).

    Training uses the batch's statistics and moves the running ones towards them by `momentum`, or keeps their plain
    average if that is None. Evaluation uses the running ones.
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for (N, C, H, W)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d` for (N, C, D, H, W)."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Not built, but libraries test for the class. `BatchNorm2d` on a DTensor uses the whole batch's statistics."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError("SyncBatchNorm is not implemented. Use BatchNorm, on a DTensor to share statistics.")

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        return cls()
