"""Which elements each rank holds."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from evenflame._core.shapes import wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, place_of, tensor_type
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor.placement_types import Placement, Replicate, Shard, _ShardAt

Placements = tuple[Placement, ...]
Box = tuple[range, ...]
"""A run of each dimension."""

REPLICATE = Replicate()


def box_of(shape: Sequence[int], mesh: DeviceMesh, placements: Placements, coordinate: Any = None) -> Box:
    """What the rank at `coordinate` holds, or this one. A dimension that is cut twice is cut in the mesh's order."""
    box = [range(size) for size in shape]
    for cut, ranks, rank in zip(placements, mesh.shape, coordinate or mesh._own_coordinate(), strict=True):
        if isinstance(cut, Shard):
            run = box[cut.dim]
            box[cut.dim] = range(*(run.start + end for end in cut._run(len(run), ranks, rank)))
    return tuple(box)


def sizes_of(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def local_shape(shape: Sequence[int], mesh: DeviceMesh, placements: Placements) -> tuple[int, ...]:
    """A rank outside the mesh holds an empty vector."""
    return (0,) if mesh._coordinate is None else sizes_of(box_of(shape, mesh, placements))


def overlap(a: Box, b: Box) -> Box | None:
    both = tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))
    return both if all(both) else None


def within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    return tuple(range(x.start - y.start, x.stop - y.start) for x, y in zip(box, outer, strict=True))


def window(x: Tensor, box: Box) -> Tensor:
    for dim, run in enumerate(box):
        if len(run) != x._type.shape[dim]:
            x = x.narrow(dim, run.start, len(run))
    return x


def coordinates_along(mesh: DeviceMesh, dims: Iterable[int]) -> list[tuple[int, ...]]:
    """Those of the ranks that differ from this one only in `dims`, in the order of their group."""
    own = enumerate(mesh._own_coordinate())
    return list(itertools.product(*(range(mesh.shape[dim]) if dim in dims else [at] for dim, at in own)))


def cuts_of(placements: Placements, dim: int) -> list[tuple[int, Placement]]:
    """The mesh dimensions that cut `dim` of the tensor, and how."""
    return [(mesh_dim, cut) for mesh_dim, cut in enumerate(placements) if cut.is_shard(dim)]


def is_well_formed(placements: Placements) -> bool:
    return all(len(cuts_of(placements, cut.dim)) == 1 for cut in placements if isinstance(cut, _ShardAt))


def without_partial(placements: Placements) -> Placements:
    return tuple(REPLICATE if placement.is_partial() else placement for placement in placements)


def checked_placements(given: Sequence[Placement] | None, mesh: DeviceMesh, ndim: int) -> Placements:
    if given is None:
        return (REPLICATE,) * mesh.ndim
    if not isinstance(given, Sequence) or not all(isinstance(x, Placement) for x in given):
        raise TypeError(f"placements must be a sequence of Shard, Replicate or Partial, but got {given!r}.")
    if len(given) != mesh.ndim:
        raise ValueError(f"a mesh of {mesh.ndim} dimensions needs as many placements, but got {list(given)}.")
    if not ndim and any(x.is_shard() for x in given):
        raise IndexError("Shard: a tensor with no dimensions cannot be sharded.")
    return tuple(x._on(wrap_dim("Shard", x.dim, ndim)) if isinstance(x, Shard) else x for x in given)


@functools.lru_cache(maxsize=4096)
def piece_type(whole: TensorType, shape: tuple[int, ...]) -> TensorType:
    """A dense plain tensor whose dimensions lie in the order of the whole's, so that it allows the same views."""
    dense = tensor_type(whole.dtype, shape, place=place_of(whole.place.device))
    return dense if whole.is_contiguous or len(shape) != whole.ndim else dense.in_order(whole.dim_order)


def common_mesh(meshes: Iterable[DeviceMesh]) -> DeviceMesh:
    """The mesh with every dimension of the given ones, which must be cut from one grid of ranks."""
    first, *others = meshes
    if all(first._root._has_ranks_of(other._root) for other in others):
        return first._along({dim for mesh in (first, *others) for dim in mesh._root_dims})
    if strangers := [other for other in others if not first._has_ranks_of(other)]:
        raise RuntimeError(f"tensors on {first} and on {strangers[0]} cannot meet: they are not parts of one mesh.")
    return first


def seen_on(larger: DeviceMesh, mesh: DeviceMesh, placements: Placements) -> Placements:
    """A tensor on a sub-mesh is the same along the dimensions that the sub-mesh lacks."""
    if larger.ndim == mesh.ndim:
        return placements
    own = dict(zip(mesh._root_dims, placements, strict=True))
    return tuple(own.get(dim, REPLICATE) for dim in larger._root_dims)
