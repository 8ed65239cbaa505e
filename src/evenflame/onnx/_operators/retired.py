"""Experimental operators that ONNX has dropped, but that old detectors and converted Core ML models still use."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame import Tensor
from evenflame.onnx._operators.elementwise import softplus
from evenflame.onnx._operators.registry import extension
from evenflame.onnx._operators.shapes import along, slice_of

extension("DynamicSlice")(slice_of)


@extension("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@extension("Scale")
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@extension("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return (x * beta).tanh() * alpha


@extension("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return softplus(x * beta) * alpha


@extension("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    return x * scale + along(x.new_tensor(bias), 1, x.ndim) if bias else x * scale


@extension("Crop")
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`scale` is the result's height and width. Without it, all four borders are cut off."""
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return x.narrow(2, top, height).narrow(3, left, width)
