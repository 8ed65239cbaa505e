"""From one placement to another, on each rank's own piece. A move is planned once, and may return a view."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

from evenflame._core.native import native
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import TensorType
from evenflame.distributed import _algorithms as algorithms
from evenflame.distributed._algorithms import FaithfulMean, ReduceOp, Reduction
from evenflame.distributed._exchange import Round, run, start
from evenflame.distributed._groups import ProcessGroup
from evenflame.distributed._work import Work
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._arrivals import can_wait, once_done, unawaited
from evenflame.distributed.tensor._geometry import (
    REPLICATE,
    Box,
    Placements,
    box_of,
    coordinates_along,
    cuts_of,
    local_shape,
    overlap,
    piece_type,
    sizes_of,
    window,
    within,
)
from evenflame.distributed.tensor._routes import Route
from evenflame.distributed.tensor.placement_types import Partial, Shard

Move = Callable[[Tensor], Tensor]

_IDENTITIES = {"sum": -0.0, "product": 1}
"""What the other ranks hold when the first holds a Partial's whole value. For the rest, all hold the value."""


@functools.lru_cache(maxsize=4096)
def plan_move(whole: TensorType, mesh: DeviceMesh, source: Placements, target: Placements) -> Move | None:
    """None if there is nothing to do."""
    if source == target or mesh._coordinate is None:
        return None
    if whole.place.device.type == "meta":
        return lambda _: uninitialised(piece_type(whole, local_shape(whole.shape, mesh, target)))
    steps: list[Move] = []
    for mesh_dim, (old, new) in enumerate(zip(source, target, strict=True)):
        if isinstance(old, Partial) and old != new:
            scatters = isinstance(new, Shard) and not cuts_of(source, new.dim) and len(cuts_of(target, new.dim)) == 1
            source = (*source[:mesh_dim], new if scatters else REPLICATE, *source[mesh_dim + 1 :])
            steps.append(_reduction(whole, mesh, mesh_dim, _reduction_of(old), source))
    spread = [dim for dim, new in enumerate(target) if isinstance(new, Partial) and new != source[dim]]
    settled = tuple(REPLICATE if dim in spread else new for dim, new in enumerate(target))
    if settled != source:
        steps.append(_reshard(whole, mesh, source, settled))
    for dim in spread:
        if mesh.get_local_rank(dim) and (value := _IDENTITIES.get(target[dim].reduce_op)) is not None:  # type: ignore[attr-defined]
            steps.append(functools.partial(_filled, whole, value))
    return steps[0] if len(steps) == 1 else lambda x: functools.reduce(lambda piece, step: step(piece), steps, x)


def _reduction_of(partial: Partial) -> Reduction:
    return FaithfulMean.MEAN if partial == Partial("avg") else ReduceOp[partial.reduce_op.upper()]


def _filled(whole: TensorType, value: float, x: Tensor) -> Tensor:
    return uninitialised(piece_type(whole, x.shape)).fill_(value)


def _label(whole: TensorType, *stages: Placements) -> str:
    return f"{whole}, {' to '.join(', '.join(map(str, placements)) for placements in stages)}"


def _reduction(whole: TensorType, mesh: DeviceMesh, mesh_dim: int, op: Reduction, after: Placements) -> Move:
    cut, result = after[mesh_dim], piece_type(whole, local_shape(whole.shape, mesh, after))
    details = f"{_label(whole, after)}, {op.name}"

    def reduce(x: Tensor) -> Tensor:
        group, out = mesh.get_group(mesh_dim), uninitialised(result)
        if isinstance(cut, Shard):
            runs = [cut._run(x.shape[cut.dim], group.size(), rank) for rank in range(group.size())]
            pieces = x.split([stop - first for first, stop in runs], cut.dim)
            start(group, "reduce_scatter_tensor", details, algorithms.reduce_scatter(group, pieces, out, op)).wait()
        else:
            start(group, "all_reduce", details, algorithms.reduce(group, out.copy_(x), op)).wait()
        return out

    return reduce


def _repeated_dims(whole: TensorType, placements: Placements) -> list[int]:
    """The dimensions that were expanded and are not cut. One index of each says all."""
    dims = (dim for dim, size in enumerate(whole.shape) if size > 1 and not whole.strides[dim])
    return [dim for dim in dims if not cuts_of(placements, dim)]


def _reshard(whole: TensorType, mesh: DeviceMesh, source: Placements, target: Placements) -> Move:
    # Where the target only cuts further, each rank has what it needs.
    stirred = [
        mesh_dim
        for mesh_dim, cut in enumerate(source)
        if isinstance(cut, Shard)
        and mesh.shape[mesh_dim] > 1
        and (cuts := cuts_of(source, cut.dim)) != cuts_of(target, cut.dim)[: len(cuts)]
    ]
    held, wanted = (box_of(whole.shape, mesh, placements) for placements in (source, target))
    if not stirred:
        return functools.partial(window, box=within(wanted, held))
    if not (thin := _repeated_dims(whole, source)):
        return Transfer(whole, mesh, stirred, source, target)
    once = whole.new(1 if dim in thin else size for dim, size in enumerate(whole.shape))
    uncut = tuple(REPLICATE if isinstance(cut, Shard) and cut.dim in thin else cut for cut in target)
    transfer = Transfer(once, mesh, stirred, source, uncut)
    first = tuple(map(range, local_shape(once.shape, mesh, source)))
    return lambda x: transfer(window(x, first)).expand(sizes_of(wanted))


class Transfer:
    """Each rank sends each other whatever it holds of what that one wants."""

    def __init__(
        self, whole: TensorType, mesh: DeviceMesh, mesh_dims: list[int], source: Placements, target: Placements
    ) -> None:
        self.mesh, self.mesh_dims, self.details = mesh, mesh_dims, _label(whole, source, target)
        gathers = not any(target[dim].is_shard() for dim in mesh_dims)
        self.name = "all_gather_into_tensor" if gathers else "all_to_all_single"
        held, wanted = (box_of(whole.shape, mesh, placements) for placements in (source, target))
        self.result = piece_type(whole, sizes_of(wanted))
        self.own = within(held, wanted) if gathers and overlap(held, wanted) == held else None
        """For a gather, where in the result this rank's piece belongs."""
        # Bytes travel in the order in which they lie, so that long runs need no packing.
        self.order = range(whole.ndim) if whole.is_contiguous else whole.dim_order
        self.sends: dict[int, Box] = {}
        self.receives: dict[int, Box] = {}
        for member, coordinate in enumerate(coordinates_along(mesh, mesh_dims)):
            if (box := overlap(held, box_of(whole.shape, mesh, target, coordinate))) is not None:
                self.sends[member] = within(box, held)
            if (box := overlap(wanted, box_of(whole.shape, mesh, source, coordinate))) is not None:
                self.receives[member] = within(box, wanted)
        self.routes: dict[TensorType, Route] = {}
        self.completions: dict[TensorType, Route] = {}

    @property
    def group(self) -> ProcessGroup:
        return self.mesh._group(self.mesh_dims)

    def __call__(self, x: Tensor) -> Tensor:
        out, (x, maker), is_awaited = native.new_tensor(self.result, self.result.extent), unawaited(x), not can_wait()
        if (route := self.routes.get(x._type)) is None:
            route = Route(x._type, self.result, self.order, self.sends, self.receives, self.group.rank())
            self.routes[x._type] = route
        rounds: Iterator[Round | Work] = route.rounds(x, out, is_awaited)
        rounds = rounds if maker is None else itertools.chain([maker], rounds)
        if is_awaited:
            run(self.group, self.name, self.details, rounds)
            return out
        return once_done(start(self.group, self.name, self.details, rounds, can_wait=True), out)

    def complete(self, result: Tensor) -> None:
        """Gather into `result`, in which this rank's piece is at `own` already."""
        if (route := self.completions.get(type := result._type)) is None:
            me = self.group.rank()
            sends = {member: self.receives[me] for member in self.sends if member != me}
            receives = {member: box for member, box in self.receives.items() if member != me}
            route = self.completions[type] = Route(type, type, self.order, sends, receives, me)
        result._storage.mark_written()
        run(self.group, self.name, self.details, route.rounds(result, result, is_awaited=True))
        result._storage.finish_write()
