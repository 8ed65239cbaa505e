"""Tensors entering and leaving a parallel layer. They may all the while be DTensors along other mesh dimensions."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame._core.types import place_of
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._dtensor import DTensor, regarded_as, relocate
from evenflame.distributed.tensor._geometry import (
    box_of,
    checked_placements,
    common_mesh,
    sizes_of,
    without_partial,
)
from evenflame.distributed.tensor._layout import Layout, layout_of, placements_on
from evenflame.distributed.tensor.placement_types import Placement, Shard


def _with_placement(x: Tensor, mesh: DeviceMesh, placement: Placement) -> Layout:
    """The layout of `x`, but for `placement` along the one dimension of `mesh`."""
    (placement,) = checked_placements([placement], mesh, x.ndim)
    both = common_mesh([mesh, x.device_mesh]) if isinstance(x, DTensor) else mesh
    if both.ndim == 1:
        return layout_of(both, (placement,), x.device)
    held = zip(both._root_dims, placements_on(both, x._type.place), strict=True)
    return layout_of(both, tuple(placement if dim in mesh._root_dims else old for dim, old in held), x.device)


def spans(x: Tensor, mesh: DeviceMesh) -> bool:
    """Whether `x` is a DTensor along every dimension of `mesh`."""
    return isinstance(x, DTensor) and common_mesh([x.device_mesh, mesh]).ndim == x.device_mesh.ndim


def entered(x: Tensor, mesh: DeviceMesh, placement: Placement, features: int | None = None) -> Tensor:
    """A tensor that is local along `mesh` as a piece of a DTensor, whose last dimension has `features` if given."""
    if spans(x, mesh):
        return x
    layout, shape = _with_placement(x, mesh, placement), list(x.shape)
    if isinstance(placement, Shard):
        is_last = placement.dim % x.ndim == x.ndim - 1
        shape[placement.dim] = features if features and is_last else shape[placement.dim] * mesh.size()
    of_grad = layout_of(layout.mesh, without_partial(layout.placements), x.device)
    return regarded_as(x, x._type.new(shape).changed(place=layout), of_grad)


def placed(x: Tensor, mesh: DeviceMesh, placement: Placement, *, local: bool = False) -> Tensor:
    """`x` with `placement` along `mesh`, or if `local`, this rank's piece of that."""
    layout = _with_placement(x, mesh, placement)
    x = x if x._type.place is layout else relocate(x, layout)
    if not local:
        return x
    own = checked_placements([placement], mesh, x.ndim)
    rest = [dim for dim in layout.mesh._root_dims if dim not in mesh._root_dims] if layout.mesh.ndim > 1 else []
    place = place_of(x.device)
    if rest:
        kept = tuple(cut for dim, cut in zip(layout.mesh._root_dims, layout.placements, strict=True) if dim in rest)
        if isinstance(own[0], Shard) and any(cut.is_shard(own[0].dim) for cut in kept):
            raise NotImplementedError(f"dimension {own[0].dim} is sharded twice, so use_local_output must be False.")
        place = layout_of(layout.mesh._along(rest), kept, x.device)
    return regarded_as(x, x._type.new(sizes_of(box_of(x.shape, mesh, own))).changed(place=place))
