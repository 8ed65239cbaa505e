"""Max pooling whose windows lie at uneven, random steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.operators import ops, overridable
from evenflame._core.shapes import per_dim
from evenflame._core.tensor import Tensor
from evenflame._ops.pooling.arguments import Sizes, check_rank
from evenflame._ops.pooling.maximum import max_pool
from evenflame._ops.reductions.base import widened

Ratios = float | Sequence[float]


def _taps(name: str, phases: Tensor, size: int, kernel: int, count: int) -> Tensor:
    """For each plane, the inputs of each window in turn along one dimension. The last window ends at the edge."""
    if count < 0 or count + kernel - 1 > size:
        raise RuntimeError(f"{name}: {count} windows of {kernel} do not fit in a size of {size}.")
    step, numbers = (size - kernel) / max(count - 1, 1), ops.arange(count, device=phases.device)
    starts = (((numbers + phases) * step).long() - (phases * step).long()).where(numbers < count - 1, size - kernel)
    return (starts.unsqueeze(-1) + ops.arange(kernel, device=phases.device)).flatten(-2)


def fractional_max_pool(
    rank: int,
    x: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None,
    output_ratio: Ratios | None,
    return_indices: bool,
    phases: Tensor | None,
) -> Any:
    name = f"fractional_max_pool{rank}d"
    check_rank(name, rank, x)
    planes, space, kernels = x.shape[:-rank], x.shape[-rank:], per_dim(name, "kernel_size", kernel_size, rank)
    if output_size is None:
        if output_ratio is None:
            raise ValueError(f"{name}: give output_size or output_ratio.")
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * rank
        output_size = [int(size * ratio) for size, ratio in zip(space, ratios, strict=True)]
    phases = ops.rand(*planes, rank, dtype=x.dtype, device=x.device) if phases is None else phases
    if phases.ndim == 3:  # As in PyTorch, there may be draws for more samples than the batch has.
        phases = phases[: planes[0] if len(planes) == 2 else 1]
    phases = widened(phases.detach()).reshape(*planes, rank)

    # Laid side by side, the windows make an ordinary pool.
    positions = ops.zeros((), device=x.device).long()
    counts = per_dim(name, "output_size", output_size, rank)
    for dim, count in enumerate(counts):
        # In two dimensions, the width's phase comes first.
        taps = _taps(name, phases[..., 1 - dim if rank == 2 else dim, None], space[dim], kernels[dim], count)
        shape = [count * kernels[dim] if at == dim else 1 for at in range(rank)]
        positions = positions * space[dim] + taps.view(*planes, *shape)
    listed = positions.flatten(-rank)
    windows = x.flatten(-rank).gather(-1, listed).view(positions.shape)
    if 0 in counts:
        values = windows.view(*planes, *counts)
        return (values, positions.view(values.shape)) if return_indices else values
    values, winners = max_pool(rank, windows, kernels, None, 0, 1, False, True)
    return (values, listed.gather(-1, winners.flatten(-rank)).view(values.shape)) if return_indices else values


@overridable
def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Return the maxima of `output_size` windows, whose spacing is drawn afresh for each plane."""
    return fractional_max_pool(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


@overridable
def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """`fractional_max_pool2d` in 3 dimensions."""
    return fractional_max_pool(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)
