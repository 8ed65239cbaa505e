"""Primitives that are worth running as the stages that their kernels have, when the dimension they span is cut.

Each stage is the kernel's own arithmetic, so no bit changes. Only small statistics then travel.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._core import dtypes
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import channel_norm as kernels
from evenflame._kernels.reductions import adjacent_runs
from evenflame._ops.normalization.base import statistic_type
from evenflame._ops.normalization.channels import ChannelNorm, ChannelNormGradients
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.reductions.base import Reduction, widened
from evenflame._ops.reductions.extremes import Extreme
from evenflame._ops.reductions.norms import EuclideanNorm
from evenflame._ops.reductions.statistics import Mean
from evenflame._ops.reductions.totals import Quantifier, Sum
from evenflame.distributed._unrecorded import unrecorded
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._dtensor import DTensor, assemble, laid_out, whole_shape
from evenflame.distributed.tensor._geometry import (
    REPLICATE,
    Placements,
    box_of,
    coordinates_along,
    cuts_of,
    piece_type,
    without_partial,
)
from evenflame.distributed.tensor._layout import placements_on
from evenflame.distributed.tensor._pieces import WritingRunner
from evenflame.distributed.tensor.placement_types import Shard


class StagedRunner(WritingRunner):
    def __init__(self, inferred: Any, stages: Callable[..., Any]) -> None:
        super().__init__(inferred)
        self.stages = stages

    def run(self, operands: Sequence[Any]) -> Any:
        with unrecorded():
            made = self.stages(*operands)
        return _fresh(made, self.single) if self.single else tuple(map(_fresh, made, self.output_types))


def _fresh(x: DTensor, type: TensorType) -> DTensor:
    """With the strides of the one-process result, and not a view."""
    local = x._local_tensor
    return assemble(type.changed(place=x._layout), laid_out(local, piece_type(type, local.shape)))


def stages_of(
    primitive: Primitive, operands: Sequence[Any], mesh: DeviceMesh, held: Sequence[Placements]
) -> Callable[..., Any] | None:
    x = operands[0] if operands else None
    if x is None or not x.numel:
        return None
    is_wide = x.dtype is dtypes.at_least_float32(x.dtype)
    match primitive:
        case Sum() if len(primitive.dims) == 1 and is_wide:
            return None
        case Sum() | Mean() | EuclideanNorm() if any(cuts_of(held[0], dim) for dim in primitive.dims):
            return functools.partial(_reduction, primitive)
        case Extreme() | Quantifier() if _shrinks_on_every_rank(x, mesh, held[0], primitive.dims):
            return functools.partial(_in_any_order, primitive)
        case MatMul(caller="linear") if is_wide and (cuts := cuts_of(held[0], x.ndim - 1)):
            return functools.partial(_linear_of_cut_features, primitive, mesh, [mesh_dim for mesh_dim, _ in cuts])
        case ChannelNorm(groups=None) if type(primitive) is ChannelNorm and cuts_of(held[0], 0):
            return lambda x, *others: _NormFromMoments(None, primitive.eps)(x, *others, _ImageMoments()(x))
        case ChannelNormGradients(groups=None) if type(primitive) is ChannelNormGradients and cuts_of(
            held[0] + held[1], 0
        ):
            return functools.partial(_norm_gradients, primitive)
    return None


def _reduction(primitive: Reduction, x: Tensor) -> Tensor:
    total = widened(x) if x.is_floating_point() else x
    if isinstance(primitive, EuclideanNorm):
        total = total * total
    for run in adjacent_runs(primitive.dims):
        total = Sum((run[0],), keepdim=False)(total.flatten(run[0], run[-1]))
    if not isinstance(primitive, Sum):
        total = total / float(primitive.count(x.shape)) if isinstance(primitive, Mean) else total.sqrt()
    return total.to(primitive.result_dtype(x._type)).reshape(primitive.result_shape(x.shape, primitive.keepdim))


def _shrinks_on_every_rank(x: TensorType, mesh: DeviceMesh, placements: Placements, dims: Sequence[int]) -> bool:
    if placements != without_partial(placements) or not any(cuts_of(placements, dim) for dim in dims):
        return False
    boxes = (box_of(x.shape, mesh, placements, at) for at in coordinates_along(mesh, range(mesh.ndim)))
    return all(math.prod(len(box[dim]) for dim in dims) > 1 for box in boxes)


def _in_any_order(primitive: Reduction, x: DTensor) -> Tensor:
    """Each rank reduces its own piece, and their results are reduced in turn."""
    local, mesh = replace(primitive, keepdim=True)(x._local_tensor), x.device_mesh
    placements = tuple(
        Shard(cut.dim) if isinstance(cut, Shard) and cut.dim in primitive.dims else cut for cut in x.placements
    )
    ranks = whole_shape([1] * x.ndim, mesh, placements)
    shape = [ranks[dim] if dim in primitive.dims else size for dim, size in enumerate(x.shape)]
    return primitive(DTensor.from_local(local, mesh, placements, shape=shape))


def _linear_of_cut_features(primitive: MatMul, mesh: DeviceMesh, mesh_dims: list[int], *operands: Any) -> Tensor:
    """The result is made whole, since its gradient then is too, and both of the backward products need that."""
    x, weight, bias = operands
    product = replace(primitive, caller="matmul")(x, weight, None)
    product = product if bias is None else product + bias
    held = enumerate(placements_on(mesh, product._layout))
    return product.redistribute(mesh, [REPLICATE if mesh_dim in mesh_dims else cut for mesh_dim, cut in held])


def _norm_gradients(primitive: ChannelNormGradients, *operands: Any) -> Any:
    grad, x, _, mean, _ = operands
    return _GradientsFromSums(None, primitive.eps)(*operands, _ImageSums()(grad, x, mean))


def _pair_type(x: TensorType) -> TensorType:
    return statistic_type(x, (x.shape[0], 2, x.shape[1]))


def _halves(pair: Buffer) -> tuple[Buffer, Buffer]:
    first, second = (pair.strided(pair.shape[::2], pair.strides[::2], at * pair.strides[1]) for at in range(2))
    return first, second


@dataclass(frozen=True)
class _ImageMoments(Primitive):
    """The mean and variance of each channel of each image."""

    def infer(self, x: TensorType) -> TensorType:
        return _pair_type(x)

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        kernels.image_moments(plan, x, _halves(out))

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return [Axis((0,), (0,)), Axis((1,), (2,))]


@dataclass(frozen=True)
class _NormFromMoments(ChannelNorm):
    """Batch normalisation of some images, given the moments of all as a last operand."""

    def infer(self, *operands: Any) -> tuple[TensorType, ...]:
        return super().infer(*operands[:-1])

    def lower(self, plan: Plan, *operands: Any, out: Any) -> None:  # type: ignore[override]
        x, weight, bias, moments = operands
        kernels.channel_norm(plan, x, weight, bias, self.eps, out[0], out[1:], None, _halves(moments))

    def independent_dims(self, *operands: Any) -> list[Axis]:
        return [Axis((0, None, None, None), (0, None, None, None)), Axis((1, 0, 0, 2), (1, 0, 0, 0))]


@dataclass(frozen=True)
class _ImageSums(Primitive):
    """From the gradient, the input and the mean to the two sums of each channel of each image."""

    def infer(self, grad: TensorType, x: TensorType, mean: TensorType) -> TensorType:
        return _pair_type(x)

    def lower(self, plan: Plan, grad: Buffer, x: Buffer, mean: Buffer, out: Buffer) -> None:
        kernels.image_sums(plan, grad, x, mean, _halves(out))

    def independent_dims(self, *operands: Any) -> list[Axis]:
        return [Axis((0, 0, None), (0,)), Axis((1, 1, 0), (2,))]


@dataclass(frozen=True)
class _GradientsFromSums(ChannelNormGradients):
    """The gradients for some images and for the parameters, given the sums of all images as a last operand."""

    def lower(self, plan: Plan, *operands: Any, out: Any) -> None:  # type: ignore[override]
        grad, x, weight, mean, scale, sums = operands
        kernels.channel_norm_gradients(plan, grad, x, (mean, scale), weight, out, None, _halves(sums))

    def independent_dims(self, *operands: Any) -> list[Axis]:
        return [Axis((0, 0, None, None, None, None), (0, None, None)), Axis((1, 1, 0, 0, 0, 2), (1, 0, 0))]
