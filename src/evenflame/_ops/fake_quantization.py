"""Rounding to the levels of an integer type while staying floating-point, as quantization-aware training does."""

from __future__ import annotations

from evenflame._core import dtypes
from evenflame._core.operators import function, ops
from evenflame._core.shapes import wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._ops.ordering.ranks import WITH_GRADIENT_OF


def _rounded(name: str, x: Tensor, scale: Tensor, zero_point: Tensor, lowest: int, highest: int) -> Tensor:
    if not x.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point tensor, but got {x.dtype}.")
    if lowest > highest:
        raise RuntimeError(f"{name}: quant_min must not exceed quant_max, but got {lowest} and {highest}.")
    if zero_point.dtype.is_floating_point:
        raise NotImplementedError(f"{name}: zero points must be integers, but got {zero_point.dtype}.")
    scale = scale.detach().float()
    levels = (x.detach().to(dtypes.promote_types(x.dtype, dtypes.float32)) * scale.reciprocal()).round() + zero_point
    result = ((levels.clamp(lowest, highest) - zero_point) * scale).to(x.dtype)
    if not x._may_be_differentiated():
        return result
    # The straight-through estimator: rounding counts as the identity, and clamping does not.
    return WITH_GRADIENT_OF(result, x.where((levels >= lowest) & (levels <= highest), 0))


@function
def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Tensor | float, zero_point: Tensor | int, quant_min: int, quant_max: int
) -> Tensor:
    """Return `(clamp(round(input / scale) + zero_point, quant_min, quant_max) - zero_point) * scale`.

    The gradient passes unchanged where nothing was clamped, and is zero elsewhere.
    """
    name = "fake_quantize_per_tensor_affine"
    if not isinstance(zero_point, Tensor) and not quant_min <= zero_point <= quant_max:
        raise RuntimeError(f"{name}: the zero point {zero_point} is not from {quant_min} to {quant_max}.")
    scales, zero = (ops.as_tensor(x, device=input.device).reshape(()) for x in (scale, zero_point))
    return _rounded(name, input, scales, zero, quant_min, quant_max)


@function
def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """As `fake_quantize_per_tensor_affine`, with a scale and a zero point for each slice along `axis`."""
    name = "fake_quantize_per_channel_affine"
    axis = wrap_dim(name, axis, input.ndim)
    if not scale.shape == zero_point.shape == input.shape[axis : axis + 1]:
        raise RuntimeError(f"{name}: {scale._type} and {zero_point._type} do not fit axis {axis} of {input._type}.")
    along_axis = [-1] + [1] * (input.ndim - axis - 1)
    return _rounded(name, input, scale.view(along_axis), zero_point.view(along_axis), quant_min, quant_max)
