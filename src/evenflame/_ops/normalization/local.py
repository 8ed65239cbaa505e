"""Normalisation by neighbouring channels."""

from __future__ import annotations

from evenflame._core.operators import ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.pooling.average import avg_pool2d
from evenflame._ops.reductions.base import widened


@overridable
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Return `input / (k + alpha * mean(input ** 2)) ** beta`, with the mean over `size` adjacent channels."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: expected 3 or more dimensions, but got shape {list(input.shape)}.")
    if not input.numel():
        return input
    x = widened(input)
    # An even window gives one mean too many. Dropping the last leaves it reaching further back than forward.
    means = avg_pool2d(ops.square(x).flatten(2).unsqueeze(1), (size, 1), 1, (size // 2, 0))[:, 0, : x.shape[1]]
    result = x / (k + alpha * means.reshape(x.shape)).pow(beta)
    return result.to(input.dtype) if input.is_floating_point() else result
