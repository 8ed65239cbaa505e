"""Calls that send less as several steps, when a dimension that they span is cut.

Each step is the kernel's own arithmetic, so no bit changes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from evenflame._core import dtypes
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.reductions import adjacent_runs
from evenflame._ops.gathering import Scatter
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
from evenflame.distributed.tensor._norms import batch_norm, batch_norm_of_cut_channels, norm_gradients
from evenflame.distributed.tensor._pieces import WritingRunner
from evenflame.distributed.tensor._relay import relay_dim, relayed_scatter
from evenflame.distributed.tensor.placement_types import Shard


class StagedRunner(WritingRunner):
    def __init__(self, inferred: Any, stages: Callable[..., Any]) -> None:
        super().__init__(inferred)
        self.stages = stages

    def run(self, operands: Sequence[Any]) -> Any:
        with unrecorded():
            made = self.stages(*operands)
        return _fresh(made, self.single) if self.single else tuple(map(_fresh, made, self.output_types))


def _fresh(x: Tensor, type: TensorType) -> Tensor:
    """With the strides of the one-process result, and not a view. A plain tensor is so already."""
    if not isinstance(x, DTensor):
        return x
    local = x._local_tensor
    whole, piece = _fresh_types(type, x._type, local._type)
    return assemble(whole, laid_out(local, piece))


@functools.lru_cache(maxsize=4096)
def _fresh_types(wanted: TensorType, whole: TensorType, piece: TensorType) -> tuple[TensorType, TensorType]:
    return wanted.changed(place=whole.place), piece_type(wanted, piece.shape)


def stages_of(
    primitive: Primitive,
    operands: Sequence[Any],
    mesh: DeviceMesh,
    held: Sequence[Placements],
    is_plain: Sequence[bool],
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
        case Scatter(combine="sum") if (mesh_dim := relay_dim(primitive, operands, mesh, held[2])) is not None:
            return functools.partial(relayed_scatter, primitive, mesh, mesh_dim)
        case ChannelNorm(groups=None) if type(primitive) is ChannelNorm and cuts_of(held[0], 0):
            return functools.partial(batch_norm, primitive)
        case ChannelNorm(groups=None) if type(primitive) is ChannelNorm and cuts_of(held[0], 1) and is_plain[1]:
            return functools.partial(batch_norm_of_cut_channels, primitive)
        case ChannelNormGradients() if type(primitive) is ChannelNormGradients and cuts_of(held[0] + held[1], 0):
            return functools.partial(norm_gradients, primitive)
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
