"""Deformable convolution (Dai and others, 2017; Zhu and others, 2019), as gathers and one product."""

from __future__ import annotations

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor


def _grid(taps: int, outputs: int, stride: int, padding: int, dilation: int, like: Tensor) -> Tensor:
    """Where each tap of each output reads along one axis, before its offset: `(taps, outputs)`."""
    starts = ops.arange(outputs, device=like.device) * stride - padding
    return (ops.arange(taps, device=like.device).unsqueeze(1) * dilation + starts).to(like.dtype)


def _neighbours(at: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    """The two pixels around each position, with weights that are zero outside the image."""
    below = at.detach().floor()
    share = at - below
    pairs = (below, 1 - share), (below + 1, share)
    return [(pixel.long().clamp(0, size - 1), weight * ((pixel >= 0) & (pixel < size))) for pixel, weight in pairs]


def deform_conv2d(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Tensor:
    """Convolve, with each tap moved by its `(down, across)` pair in `offset` and, if `use_mask`, scaled by `mask`."""
    if input.ndim != 4 or weight.ndim != 4 or min(stride_h, stride_w, dilation_h, dilation_w) < 1:
        raise RuntimeError(
            f"deform_conv2d: expected 4-d tensors and positive steps, but got {input._type} and {weight._type}."
        )
    batch, channels, height, width = input.shape
    filters, _, kernel_h, kernel_w = weight.shape
    rows = (height + 2 * pad_h - dilation_h * (kernel_h - 1) - 1) // stride_h + 1
    columns = (width + 2 * pad_w - dilation_w * (kernel_w - 1) - 1) // stride_w + 1
    if weight.shape[1] * groups != channels or filters % groups or channels % offset_groups:
        raise RuntimeError(
            f"deform_conv2d: {input._type} and {weight._type} do not divide into {groups} groups "
            f"and {offset_groups} groups of offsets."
        )
    taps = offset_groups * kernel_h * kernel_w
    for name, x, count in [("offset", offset, 2 * taps), *[("mask", mask, taps)] * use_mask]:
        if x.shape != (expected := (batch, count, rows, columns)):
            raise RuntimeError(f"deform_conv2d: {name} must have shape {list(expected)}, but has {list(x.shape)}.")

    wide = offset.float() if offset.itemsize < 4 else offset  # 16 bits cannot hold a position and its fraction.
    down, across = wide.reshape(batch, offset_groups, kernel_h, kernel_w, 2, rows, columns).unbind(4)
    down = down + _grid(kernel_h, rows, stride_h, pad_h, dilation_h, wide).view(kernel_h, 1, rows, 1)
    across = across + _grid(kernel_w, columns, stride_w, pad_w, dilation_w, wide).view(kernel_w, 1, columns)
    planes = input.reshape(batch, offset_groups, channels // offset_groups, height * width)
    per_plane = batch, offset_groups, 1, kernel_h * kernel_w * rows * columns

    corners = []
    for y, y_weight in _neighbours(down, height):
        for x, x_weight in _neighbours(across, width):
            share = (y_weight * x_weight).reshape(per_plane)
            pixels = planes.gather(3, (y * width + x).reshape(per_plane).expand(*planes.shape[:3], -1))
            corners.append(pixels * (share * mask.reshape(per_plane) if use_mask else share))
    patches = sum(corners[1:], corners[0]).to(input.dtype)

    terms = weight.shape[1] * kernel_h * kernel_w
    products = weight.reshape(groups, filters // groups, terms) @ patches.view(batch, groups, terms, rows * columns)
    return products.reshape(batch, filters, rows, columns) + bias.view(filters, 1, 1)
