"""Reading the arguments that all pools take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._codegen.symbolic import as_index
from evenflame._core.shapes import per_dim
from evenflame._core.tensor import Tensor
from evenflame._kernels.pooling import Adaptive, Sliding

Sizes = int | Sequence[int]
OutputSize = int | Sequence[int | None] | None

_LARGEST_SETTING = (1 << 30) - 1


def check_rank(name: str, rank: int, x: Tensor, *, needs_channels: bool = True) -> None:
    if x.ndim not in (rank + 1, rank + 2) or (needs_channels and x.shape[-rank - 1] == 0):
        raise RuntimeError(
            f"{name}: expected {rank + 1} or {rank + 2} dimensions and at least one channel, "
            f"but got shape {list(x.shape)}."
        )


def batched(pool: Callable[..., Any], rank: int, *tensors: Tensor) -> Any:
    """Apply `pool`, lending a single image a batch dimension."""
    if tensors[0].ndim == rank + 2:
        return pool(*tensors)
    result = pool(*(x.unsqueeze(0) for x in tensors))
    return result.squeeze(0) if isinstance(result, Tensor) else tuple(part.squeeze(0) for part in result)


def sliding_windows(
    name: str,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
    counts_padding: bool = False,
) -> tuple[Sliding, ...]:
    """No stride, or an empty one, means the kernel's size."""
    if stride is None or (isinstance(stride, Sequence) and not stride):
        stride = kernel_size
    given = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    settings = [per_dim(name, argument, value, rank) for argument, value in given.items()]
    for argument, values in zip(given, settings, strict=True):
        if min(values) < (lowest := int(argument != "padding")) or max(values) > _LARGEST_SETTING:
            raise RuntimeError(f"{name}: {argument} must be from {lowest} to {_LARGEST_SETTING}, but got {values}.")
    by_dim = zip(*settings, strict=True)
    return tuple(Sliding(size, step, pad, gap, ceil_mode, counts_padding) for size, step, pad, gap in by_dim)


def check_padding(name: str, windows: Sequence[Sliding]) -> None:
    for window in windows:
        if window.padding > window.kernel // 2:
            raise RuntimeError(f"{name}: padding {window.padding} is more than half of kernel_size {window.kernel}.")


def adaptive_windows(name: str, rank: int, x: Tensor, output_size: OutputSize) -> tuple[Adaptive, ...]:
    """None keeps a dimension's size."""
    if rank > 1 and x.ndim <= rank:
        raise ValueError(f"{name}: expected at least {rank + 1} dimensions, but got shape {list(x.shape)}.")
    check_rank(name, rank, x, needs_channels=False)
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    if len(wanted) != rank or any(size is not None and size < 0 for size in wanted):
        raise RuntimeError(f"{name}: output_size must be {rank} sizes that are not negative, but got {output_size}.")
    sizes = zip(wanted, x.shape[-rank:], strict=True)
    return tuple(Adaptive(kept if size is None else as_index(size)) for size, kept in sizes)
