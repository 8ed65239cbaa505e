"""Moving elements between channels and pixels."""

from __future__ import annotations

from evenflame._core.devices import channels_last, contiguous_format
from evenflame._core.operators import function, operator
from evenflame._core.tensor import Tensor


def _check(name: str, input: Tensor, factor: int, divisor: int, dims: tuple[int, ...]) -> None:
    if input.ndim < 3 or factor <= 0:
        raise RuntimeError(f"{name}: expected 3 or more dimensions and a positive factor, got {input._type}, {factor}.")
    if any(input.shape[dim] % divisor for dim in dims):
        raise RuntimeError(f"{name}: dimensions {list(dims)} of shape {list(input.shape)} must divide by {divisor}.")


def _copied(moved: Tensor, shape: tuple[int, ...], input: Tensor) -> Tensor:
    """Always new memory, in the input's format."""
    is_last = not input.is_contiguous() and input.is_contiguous(memory_format=channels_last)
    result = moved.clone(memory_format=contiguous_format).view(shape)
    return result.contiguous(memory_format=channels_last) if is_last else result


@function
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn (*, C r r, H, W) into (*, C, H r, W r)."""
    _check("pixel_shuffle", input, r := upscale_factor, r * r, (-3,))
    *batch, channels, height, width = input.shape
    blocks = input.unflatten(-3, (channels // (r * r), r, r)).movedim((-4, -3), (-3, -1))
    return _copied(blocks, (*batch, channels // (r * r), height * r, width * r), input)


@function
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Turn (*, C, H r, W r) into (*, C r r, H, W)."""
    _check("pixel_unshuffle", input, r := downscale_factor, r, (-2, -1))
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    return _copied(blocks, (*batch, channels * r * r, height // r, width // r), input)


@operator(method=False, aliases=["native_channel_shuffle"])
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of `groups` equal groups."""
    _check("channel_shuffle", input, groups, groups, (1,))
    return _copied(input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2), input.shape, input)
