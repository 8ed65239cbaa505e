"""The patches that a convolution would read, as columns of a matrix, and their sum back into an image."""

from __future__ import annotations

import itertools
import math

from evenflame._core.devices import contiguous_format
from evenflame._core.operators import ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.convolution.operators import Sizes, setting
from evenflame._ops.eager import adds_in_place
from evenflame._ops.padding import constant_pad_nd


class _Patches:
    def __init__(self, name: str, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> None:
        self.name, self.taps = name, setting(name, "kernel_size", kernel_size, 2, 1)
        self.dilation, self.stride = setting(name, "dilation", dilation, 2, 1), setting(name, "stride", stride, 2, 1)
        self.padding = setting(name, "padding", padding, 2, 0)

    def padded(self, x: Tensor, sign: int = 1) -> Tensor:
        down, across = (sign * size for size in self.padding)
        return constant_pad_nd(x, (across, across, down, down)) if down or across else x

    def of(self, x: Tensor) -> Tensor:
        """View `(..., height, width)`, padded already, as `(..., *taps, *positions)`."""
        space, dims = list(x.shape[-2:]), (x.ndim - 2, x.ndim - 1)
        for dim, taps, dilation, stride in zip(dims, self.taps, self.dilation, self.stride, strict=True):
            if (reach := (taps - 1) * dilation + 1) > x.shape[dim]:
                raise RuntimeError(
                    f"{self.name}: a kernel of size {list(self.taps)} with dilation {list(self.dilation)} "
                    f"does not fit in an image of padded size {space}."
                )
            x = x.unfold(dim, reach, stride)[..., ::dilation]
        return x.movedim((-2, -1), (-4, -3))


@overridable
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Turn `([batch,] channels, height, width)` into `([batch,] channels * taps, positions)`."""
    if input.ndim not in (3, 4) or 0 in input.shape[-3:]:
        raise RuntimeError(f"unfold: expected ([batch,] channels, height, width), but got shape {list(input.shape)}.")
    patches = _Patches("unfold", kernel_size, dilation, padding, stride)
    return patches.of(patches.padded(input)).clone(memory_format=contiguous_format).flatten(-2).flatten(-4, -2)


@overridable
def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The transpose of `unfold`. Where patches overlap they are added, in the order of their taps."""
    patches, space = (
        _Patches("fold", kernel_size, dilation, padding, stride),
        setting("fold", "output_size", output_size, 2, 1),
    )
    padded = [size + 2 * margin for size, margin in zip(space, patches.padding, strict=True)]
    places = patches.of(ops.arange(math.prod(padded), device=input.device).view(padded))
    taps, positions = math.prod(places.shape[:2]), math.prod(places.shape[2:])
    if input.ndim not in (2, 3) or input.shape[-2] % taps or input.shape[-1] != positions:
        raise RuntimeError(
            f"fold: these settings need an input of shape ([batch,] channels * {taps}, {positions}), "
            f"but got {list(input.shape)}."
        )
    planes = (*input.shape[:-2], input.shape[-2] // taps)
    if adds_in_place(input, taps):
        sums = input.new_zeros(*planes, *padded)
        windows, terms = patches.of(sums), input.reshape(*planes, *places.shape)
        for down, across in itertools.product(*map(range, patches.taps)):
            windows[..., down, across, :, :].add_(terms[..., down, across, :, :])
        return patches.padded(sums, sign=-1)
    sums = input.new_zeros(*planes, math.prod(padded)).index_add(
        -1, places.flatten(), input.reshape(*planes, taps * positions)
    )
    return patches.padded(sums.unflatten(-1, padded), sign=-1)
