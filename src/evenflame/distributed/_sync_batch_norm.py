"""Batch normalisation over batches that ranks hold as plain tensors, of any sizes."""

from __future__ import annotations

import math

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU
from evenflame._ops.normalization import channels
from evenflame._ops.reductions.base import widened
from evenflame.distributed._functional_collectives import all_gather_tensor
from evenflame.distributed._groups import ProcessGroup, get_world_size, is_initialized


def is_one_of_several(x: Tensor, group: ProcessGroup | None) -> bool:
    """A DTensor is the whole batch already."""
    return x._type.place is CPU and is_initialized() and get_world_size(group) > 1


def batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    group: ProcessGroup | None,
) -> Tensor:
    """The gradients of `weight` and `bias` are those of this rank's samples, ready to be averaged like any other."""
    aligned = channels._along_channels("SyncBatchNorm", x, weight, bias, running_mean, running_var)
    dims, count = (0, *range(2, x.ndim)), x.shape[0] * math.prod(x.shape[2:])
    # A rank with no samples must still be in the graph, to take its part in the backward pass.
    variance, mean = ops.var_mean(widened(x), dims, correction=0) if count else [widened(x).sum(dims)] * 2
    own = ops.stack([mean.double(), variance.double(), ops.full(mean.shape, count, dtype=dtypes.float64)])
    means, variances, counts = all_gather_tensor(own[None], 0, group).unbind(1)
    total = int(counts[:, 0].sum())
    channels._check_count("SyncBatchNorm", total, x)
    shares = counts.detach() / max(total, 1)
    pooled_mean = (means * shares).sum(0)
    pooled_variance = ((variances + (means - pooled_mean).square()) * shares).sum(0)
    mean, variance = pooled_mean.to(mean.dtype), pooled_variance.to(mean.dtype)
    if running_mean is not None and total:
        channels._update_running((running_mean, running_var), mean, variance, total, momentum)
    return channels._with_running_statistics("SyncBatchNorm", x, mean, variance, weight, bias, eps, aligned)
