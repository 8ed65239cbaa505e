"""Convolutions of integers, as one matrix product for each tap. Integers wrap, so the order cannot matter."""

from __future__ import annotations

import itertools
from typing import Any

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution


def convolve_integers(sliding: Convolution | TransposedConvolution, x: Tensor, weight: Tensor, bias: Any) -> Tensor:
    if any(other is not None and other.dtype is not x.dtype for other in (weight, bias)):
        raise RuntimeError(f"convolution: the input is {x.dtype}, but the weight or the bias is not. Convert them.")
    # The primitive takes only floats, and still checks the shapes.
    types: list[Any] = [y if y is None else y._type.changed(dtypes.float32) for y in (x, weight, bias)]
    shape, window, space = sliding.infer(*types).shape, sliding.window, x.shape[2:]

    def sources(axis: int, tap: int) -> Tensor:
        """What each output reads along an axis. The position after the last holds zeros."""
        outputs, stride = ops.arange(shape[2 + axis], device=x.device), window.stride[axis]
        shift = tap * window.dilation[axis] - window.padding[axis]
        read = outputs * stride + shift
        if sliding.transposed:
            read = ((outputs - shift) // stride).masked_fill((outputs - shift) % stride != 0, -1)
        return read.where((read >= 0) & (read < space[axis]), space[axis])

    padded, matrices = ops.constant_pad_nd(x, (0, 1) * len(space)), weight.unflatten(0, (window.groups, -1))
    matrices = matrices.transpose(1, 2) if sliding.transposed else matrices
    total = x.new_zeros(shape) + (0 if bias is None else bias.view(-1, *[1] * len(space)))
    for taps in itertools.product(*map(range, weight.shape[2:])):
        pixels = padded
        for axis, tap in enumerate(taps):
            pixels = pixels.index_select(2 + axis, sources(axis, tap))
        total += (matrices[(..., *taps)] @ pixels.flatten(2).unflatten(1, (window.groups, -1))).view(shape)
    return total
