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
        return self._normalize(input, mean, variance, momentum)

    def _normalize(self, input: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: float) -> Tensor:
        training = self.training or mean is None
        return F.batch_norm(input, mean, variance, self.weight, self.bias, training, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """`(input - mean) / sqrt(variance + eps) * weight + bias` for each channel of (N, C) or (N, C, L).

    Training uses the batch's statistics and moves the running ones towards them by `momentum`, or keeps their plain
    average if that is None. Evaluation uses the running ones.

    Args:
        num_features: the number of channels, C.
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.
        bias: whether `affine` includes the shift.

    Example:
        >>> nn.BatchNorm1d(3)(ef.randn(2, 3, 8)).shape
        torch.Size([2, 3, 8])
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for (N, C, H, W).

    Args:
        num_features: the number of channels, C.
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.
        bias: whether `affine` includes the shift.

    Example:
        >>> nn.BatchNorm2d(3)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 8, 8])
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d` for (N, C, D, H, W).

    Args:
        num_features: the number of channels, C.
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.
        bias: whether `affine` includes the shift.

    Example:
        >>> nn.BatchNorm3d(3)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 8, 8, 8])
    """

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """`BatchNorm1d` and its kin, whose training statistics are those of the batches of all ranks in `process_group`.

    It is for `DistributedDataParallel`. Under `shard_batch`, every batch norm already sees the whole batch.

    Args:
        num_features: the number of channels, C.
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.
        process_group: the ranks that share statistics, by default all.
        bias: whether `affine` includes the shift.

    Example:
        >>> model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.BatchNorm1d(3)))
        >>> type(model[0]).__name__
        'SyncBatchNorm'
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _normalize(self, input: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: float) -> Tensor:
        from evenflame.distributed import _sync_batch_norm as shared

        if not (self.training and shared.is_one_of_several(input, self.process_group)):
            return super()._normalize(input, mean, variance, momentum)
        return shared.batch_norm(input, mean, variance, self.weight, self.bias, momentum, self.eps, self.process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """Return `module` with each batch norm in it replaced by a `SyncBatchNorm` that has the same tensors."""
        if not isinstance(module, _BatchNorm):
            for name, child in module._modules.items():
                module._modules[name] = None if child is None else cls.convert_sync_batchnorm(child, process_group)
            return module
        settings = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
        shared = cls(*settings, process_group, device="meta").train(module.training)
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(shared, name, getattr(module, name))
        return shared
