"""Sampling images at given places. A grid's last dimension is (x, y) or (x, y, z), each running from -1 to 1."""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core.folded import FoldedNode, can_fold
from evenflame._core.graph import Gradients
from evenflame._core.operators import function, operator, ops, overridable
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import grid_sample as kernels
from evenflame._ops.eager import is_eager
from evenflame._ops.reductions.base import check_floating, widened

_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


class _Tap(NamedTuple):
    """One neighbour of every place, along one dimension."""

    position: Tensor
    inside: Tensor
    weight: Tensor


@record
class GridSample(Primitive):
    """`grid_sample` in one kernel. A `FoldedNode` gives it a gradient."""

    mode: str
    padding_mode: str
    align_corners: bool
    differentiable = False

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        _check_sampling(x, grid, self.mode, self.padding_mode)
        if x.dtype.itemsize < 4 or math.prod(x.shape[2:]) > kernels.MOST_PIXELS:
            raise RuntimeError(f"grid_sample: the kernel cannot sample {x}.")
        return x.new((*x.shape[:2], *grid.shape[1:-1]))

    def lower(self, plan: Plan, x: Buffer, grid: Buffer, *, out: Buffer) -> None:
        kernels.grid_sample(plan, x, grid, out, kernels.Method(self.mode, self.padding_mode, self.align_corners))


@record
class GridSampleGradient(Primitive):
    """That of the bilinear mode, for the grid or else for the input."""

    method: kernels.Method
    of_grid: bool
    differentiable = False

    def infer(self, grad: TensorType, x: TensorType, grid: TensorType) -> TensorType:
        sampled = GridSample(*self.method).infer(x, grid)
        if self.method.mode != "bilinear" or grad.shape != sampled.shape or grad.dtype is not x.dtype:
            raise RuntimeError(f"grid_sample: {grad} is not the gradient of a bilinear sample of {sampled}.")
        return grid.new() if self.of_grid else x.new()

    def lower(self, plan: Plan, grad: Buffer, x: Buffer, grid: Buffer, *, out: Buffer) -> None:
        if self.of_grid:
            kernels.grid_gradient(plan, x, grid, grad, out, self.method)
        else:
            kernels.input_gradient(plan, grid, grad, out, self.method)


def _gradients(method: kernels.Method, needs: Sequence[bool], grad: Tensor, x: Tensor, grid: Tensor) -> Gradients:
    return [GridSampleGradient(method, bool(at))(grad, x, grid) if needs[at] else None for at in range(2)]


@record
class _Dimension:
    size: int
    padding_mode: str
    align_corners: bool

    def taps(self, coordinates: Tensor, mode: str) -> list[_Tap]:
        last = self.size - 1
        places = (coordinates + 1) * (last / 2) if self.align_corners else (coordinates + 1) * (self.size / 2) - 0.5
        if mode == "bicubic":
            below = places.detach().floor()
            weights = enumerate(kernels.cubic_weights(places - below), -1)
            return [self._tap(self._brought_inside(below + offset), weight) for offset, weight in weights]
        places = self._brought_inside(places)
        if mode == "nearest":
            # Filling keeps the weight in the graph, so that the grid gets its gradient of zeros.
            return [self._tap(places.detach().round(), ops.fill(places, 1))]
        below = places.detach().floor()
        return [self._tap(below, below + 1 - places), self._tap(below + 1, places - below)]

    def _tap(self, place: Tensor, weight: Tensor) -> _Tap:
        return _Tap(place.long().clamp(0, self.size - 1), (place >= 0) & (place < self.size), weight)

    def _brought_inside(self, places: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return places
        edge, span = (0, self.size - 1) if self.align_corners else (-0.5, self.size)
        if self.padding_mode == "reflection" and span:
            phase = (places - edge).abs().fmod(2 * span)
            places = phase.where(phase < span, 2 * span - phase) + edge
        # NaN goes to the first pixel.
        return places.where(places > 0, 0).masked_fill(places >= self.size - 1, self.size - 1)


def _aligns(name: str, align_corners: bool | None) -> bool:
    if align_corners is None:
        warnings.warn(f"{name}: align_corners defaults to False. Old code expects True.", UserWarning, stacklevel=3)
    return bool(align_corners)


def _check_sampling(x: TensorType, grid: TensorType, mode: str, padding_mode: str) -> None:
    if mode not in _MODES:
        raise ValueError(f"grid_sample: mode must be 'bilinear', 'nearest' or 'bicubic', but got {mode!r}.")
    if padding_mode not in _PADDINGS:
        raise ValueError(f"grid_sample: padding_mode must be 'zeros', 'border' or 'reflection', not {padding_mode!r}.")
    check_floating("grid_sample", x, NotImplementedError)
    if x.ndim not in ((4,) if mode == "bicubic" else (4, 5)) or 0 in x.shape[2:]:
        raise RuntimeError(f"grid_sample: the {mode} mode cannot sample an input of shape {list(x.shape)}.")
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1], grid.dtype) != (x.shape[0], x.ndim - 2, x.dtype):
        raise RuntimeError(f"grid_sample: {grid} is not a grid for an input of {x}.")


@overridable
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Return each image's values at the places in its grid. `padding_mode` says what lies outside the image.

    Args:
        grid: x and then y, from -1 to 1 across the image.
        mode: "bilinear", "nearest" or "bicubic".
        padding_mode: "zeros", "border" or "reflection".
        align_corners: whether -1 and 1 are the centres of the outermost pixels, and not their edges.

    Shape:
        From `(N, C, H, W)` and a grid of `(N, h, w, 2)` to `(N, C, h, w)`, and likewise for volumes.

    Example:
        >>> image, centre = ef.arange(4.0).view(1, 1, 2, 2), ef.zeros(1, 1, 1, 2)
        >>> F.grid_sample(image, centre, align_corners=True)
        tensor([[[[1.5000]]]])
    """
    _check_sampling(input._type, grid._type, mode, padding_mode)
    method = kernels.Method(mode, padding_mode, _aligns("grid_sample", align_corners))
    x, places = widened(input), widened(grid)
    if is_eager(input, grid) and math.prod(input.shape[2:]) <= kernels.MOST_PIXELS:
        if not (x._may_be_differentiated() or places._may_be_differentiated()):
            return GridSample(*method)(x, places).to(input.dtype)
        if mode == "bilinear" and x.numel() and places.numel() and can_fold():
            result = GridSample(*method)(x, places)
            ways = functools.partial(_sampled, method), functools.partial(_gradients, method)
            # Copies, since the composite lets a program overwrite either before the backward pass.
            FoldedNode("GridSampleBackward0", *ways, (x.clone(), places.clone()), result)
            return result.to(input.dtype)
    return _sampled(method, x, places).to(input.dtype)


def _sampled(method: kernels.Method, input: Tensor, grid: Tensor) -> Tensor:
    """In operators, which every transform and every order of derivative can follow."""
    (mode, padding_mode, aligned), space = method, input.shape[2:]
    by_dim = zip(space, reversed(grid.flatten(1, -2).unbind(-1)), strict=True)
    positions, weights = [], []
    for corner in itertools.product(*(_Dimension(size, padding_mode, aligned).taps(at, mode) for size, at in by_dim)):
        position, inside, weight = corner[0]
        for size, tap in zip(space[1:], corner[1:], strict=True):
            position, inside, weight = position * size + tap.position, inside & tap.inside, weight * tap.weight
        positions.append(position.where(inside, space.numel()))
        weights.append(weight)

    # Each pixel's channels lie together, and one more pixel of zeros stands for all that is outside.
    images, channels = input.shape[:2]
    pixels = ops.constant_pad_nd(input.flatten(2), (0, 1)).transpose(1, 2).contiguous()
    terms = (
        pixels.gather(1, position.unsqueeze(2).expand(-1, -1, channels)) * weight.unsqueeze(2)
        for position, weight in zip(positions, weights, strict=True)
    )
    total = functools.reduce(ops.add, terms).transpose(1, 2).contiguous()
    return total.view(images, channels, *grid.shape[1:-1])


@overridable
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Return the grids that (N, 2, 3) or (N, 3, 4) affine matrices make of the pixels of an output of `size`."""
    check_floating("affine_grid", theta, ValueError)
    rank, aligned = len(size) - 2, _aligns("affine_grid", align_corners)
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid: size must have 4 or 5 dimensions, but got {list(size)}.")
    if theta.shape != (size[0], rank, rank + 1) or min(size) <= 0:
        raise ValueError(f"affine_grid: matrices of shape {list(theta.shape)} do not suit size {list(size)}.")
    *factors, grid = widened(theta).reshape(-1, *[1] * rank, rank, rank + 1).unbind(-1)
    for inner, (factor, count) in enumerate(zip(factors, reversed(size[2:]), strict=True), 1):
        doubled = ops.arange(1 - count, count, 2, dtype=grid.dtype, device=grid.device)
        grid = grid + factor * (doubled / max(count - aligned, 1)).view(-1, *[1] * inner)
    return grid.to(theta.dtype)


@operator(method=False, aliases=["grid_sampler_2d", "grid_sampler_3d"])
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`nn.functional.grid_sample`, with its modes given by number."""
    if not {interpolation_mode, padding_mode} <= {0, 1, 2}:
        raise RuntimeError(f"grid_sampler: modes must be 0, 1 or 2, but got {interpolation_mode} and {padding_mode}.")
    return grid_sample(input, grid, _MODES[interpolation_mode], _PADDINGS[padding_mode], align_corners)


@function
def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """The same as `nn.functional.affine_grid`."""
    return affine_grid(theta, size, align_corners)
