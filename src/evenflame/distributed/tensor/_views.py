"""Views of DTensors. Most are a view of each rank's piece. One that crosses a cut looks at a *mirror* instead."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from evenflame._core.execution import Runner
from evenflame._core.primitive import View
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import TensorType
from evenflame._ops.views import AsStrided, Reinterpret, Reshape
from evenflame.distributed._unrecorded import run_unrecorded, unrecorded
from evenflame.distributed.tensor._dtensor import DTensor, assemble
from evenflame.distributed.tensor._geometry import (
    REPLICATE,
    Placements,
    box_of,
    coordinates_along,
    cuts_of,
    is_well_formed,
    local_shape,
    piece_type,
)
from evenflame.distributed.tensor._layout import Layout, layout_of, move_between
from evenflame.distributed.tensor._pieces import own_part
from evenflame.distributed.tensor.placement_types import Placement, Shard, _shard_at


class Mirror:
    """A DTensor's values in another layout. It is fetched again after a write to them, and passes its own on."""

    def __init__(self, source: DTensor, layout: Layout) -> None:
        self.source, self.layout = source, layout
        self.local, self.seen = self._fetched(), self._writes()

    def _writes(self) -> int:
        return self.source._storage.writes + self.source._counter.version  # type: ignore[attr-defined]

    def _fetched(self) -> Tensor:
        local, move = self.source._local_tensor, move_between(self.source._type, self.source._layout, self.layout)
        with unrecorded():
            return local if move is None else move(local)

    def refresh(self) -> None:
        if self.seen != self._writes():
            _overwrite(self.local, self._fetched())
            self.seen = self._writes()

    def write_back(self) -> None:
        source, move = self.source, move_between(self.source._type, self.layout, self.source._layout)
        with unrecorded():
            _overwrite(source._local, self.local if move is None else move(self.local))
        if source._mirror is not None:
            source._mirror.write_back()


def _overwrite(target: Tensor, values: Tensor) -> None:
    with unrecorded():
        for dim, stride in enumerate(target.stride()):
            if not stride and target.shape[dim] > 1:
                target, values = target.narrow(dim, 0, 1), values.narrow(dim, 0, 1)
        target.copy_(values)


def _alias(x: DTensor, type: TensorType, local: Tensor, offset: int, mirror: Mirror | None) -> DTensor:
    view = assemble(type, local, x._storage, offset)
    view._counter, view._mirror = x._counter, mirror
    return view


def _reshaped_cut(shape: Sequence[int], layout: Layout, new_shape: Sequence[int], mesh_dim: int) -> Shard | None:
    """The cut of the reshaped tensor that gives each rank the same elements, if there is one."""
    mesh, placements = layout.mesh, layout.placements
    dim = placements[mesh_dim].dim  # type: ignore[attr-defined]
    outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    fits = [at for at in range(len(new_shape)) if math.prod(new_shape[:at]) == outer]
    if not fits or not math.prod(shape):
        return None
    new_dim, mesh_dims = fits[-1], [at for at, _ in cuts_of(placements, dim)]
    new_inner, coordinates = math.prod(new_shape[new_dim + 1 :]), coordinates_along(mesh, mesh_dims)
    starts = [box_of(shape, mesh, placements, coordinate)[dim].start * inner for coordinate in coordinates]
    if any(start % new_inner for start in starts):
        return None
    bounds = [start // new_inner for start in starts]
    if len(mesh_dims) == 1:
        return _shard_at(new_dim, itertools.pairwise([*bounds, new_shape[new_dim]]))
    usual = tuple(Shard(new_dim) if at in mesh_dims else REPLICATE for at in range(mesh.ndim))
    return Shard(new_dim) if bounds == [box_of(new_shape, mesh, usual, x)[new_dim].start for x in coordinates] else None


def _followed(view: View, x: TensorType, layout: Layout) -> list[Placement | None]:
    """Where each placement goes in the view's results, or None for one that it crosses."""
    axes = {axis.operands[0]: axis.outputs[0] for axis in view.independent_dims(x)}
    if isinstance(view, Reshape) and not x.numel:
        axes = {dim: new for dim, new in axes.items() if list(axes.values()).count(new) == 1}

    def follow(mesh_dim: int, cut: Placement) -> Placement | None:
        if not isinstance(cut, Shard):
            return None if cut.is_partial() and isinstance(view, (Reinterpret, AsStrided)) else cut
        if cut.dim in axes:
            return cut._on(axes[cut.dim])
        if isinstance(view, Reshape) and x.shape[cut.dim] > 1:
            return _reshaped_cut(x.shape, layout, view.shape, mesh_dim)
        return None

    return [follow(mesh_dim, cut) for mesh_dim, cut in enumerate(layout.placements)]


def _layout_for(view: View, x: TensorType, layout: Layout) -> tuple[Layout, Placements]:
    """The layout in which the view is local, and that of its results."""
    while None in (results := _followed(view, x, layout)):
        mesh_dim = results.index(None)
        # A reshape is usually on the way to more work, which some other cut keeps shared.
        ranks = layout.mesh.shape[mesh_dim]
        others = [Shard(dim) for dim, size in enumerate(x.shape) if size >= ranks and isinstance(view, Reshape)]
        for cut in (*others, REPLICATE):
            placements = (*layout.placements[:mesh_dim], cut, *layout.placements[mesh_dim + 1 :])
            changed = layout_of(layout.mesh, placements, layout.device)
            if is_well_formed(placements) and _followed(view, x, changed)[mesh_dim] is not None:
                break
        layout = changed
    return layout, tuple(results)  # type: ignore[arg-type]


class ViewRunner(Runner):
    def __init__(self, view: View, x: TensorType, layout: Layout) -> None:
        inferred, mesh = view.infer(x), layout.mesh
        is_member = mesh._coordinate is not None
        seen_as, placements = _layout_for(view, x, layout) if is_member else (layout, (REPLICATE,) * mesh.ndim)
        self.mirrored = None if seen_as is layout else seen_as
        place = layout_of(mesh, placements, layout.device)
        is_single = isinstance(inferred, TensorType)
        super().__init__(
            inferred.changed(place=place) if is_single else tuple(y.changed(place=place) for y in inferred)
        )
        self.skips = [skip * x.dtype.itemsize for skip in view.offsets(x) or [0] * len(self.output_types)]
        self.view = own_part(view, self.output_types[0].shape, mesh, placements) if is_member else None

    def run(self, operands: Sequence[Any]) -> Any:
        (x,) = operands
        if self.mirrored is None:
            mirror, local = x._mirror, x._local
        else:
            mirror = Mirror(_alias(x, x._type, x._local, x._offset, x._mirror), self.mirrored)
            local = mirror.local
        viewed: Any = local if self.view is None else run_unrecorded(self.view, [local])
        if self.single is not None:
            return _alias(x, self.single, viewed, x._offset + self.skips[0], mirror)
        pieces = [local] * len(self.skips) if self.view is None else viewed
        windows = zip(self.output_types, pieces, self.skips, strict=True)
        return tuple(_alias(x, type, piece, x._offset + skip, mirror) for type, piece, skip in windows)


class AsStridedRunner(Runner):
    """Any window on the storage may be asked for, so it looks at a mirror of all of that."""

    def __init__(self, view: AsStrided, x: TensorType, layout: Layout) -> None:
        self.view, self.layout = view, layout_of(layout.mesh, (REPLICATE,) * layout.mesh.ndim, layout.device)
        super().__init__(view.infer(x).changed(place=self.layout))

    def run(self, operands: Sequence[Any]) -> DTensor:
        (x,), (type,) = operands, self.output_types
        base, offset = x._storage, x._offset + self.view.skip * x.dtype.itemsize
        mirror = _WholeMirror(_alias(x, base.type, base.local, 0, None), self.layout)
        with unrecorded():
            memory = mirror.local.as_strided([base.size // base.type.dtype.itemsize], [1]).view(x.dtype)
            return _alias(x, type, memory.as_strided(type.shape, type.strides, offset // x.itemsize), offset, mirror)


class _WholeMirror(Mirror):
    """Has exactly the strides of the whole, in memory of its own."""

    def _fetched(self) -> Tensor:
        whole = self.source._type
        place = piece_type(whole, local_shape(whole.shape, self.layout.mesh, self.layout.placements)).place
        _overwrite(result := uninitialised(whole.changed(place=place)), super()._fetched())
        return result
