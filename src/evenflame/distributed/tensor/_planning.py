"""Decide how to cut a call: along each dimension of the mesh, in whichever exact way moves the fewest bytes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._core import devices, dtypes
from evenflame._core.execution import Destination, Runner
from evenflame._core.primitive import Axis, Primitive, View
from evenflame._core.types import CPU, META, TensorType
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution, WeightGradient
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.views import AsStrided
from evenflame.distributed._exchange import LARGEST_ENCLOSURE
from evenflame.distributed._job import seat
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._geometry import REPLICATE, Placements, common_mesh, is_well_formed
from evenflame.distributed.tensor._layout import Layout, layout_of, placements_on
from evenflame.distributed.tensor._pieces import PieceRunner
from evenflame.distributed.tensor._series import Division, Series, divisions, series_of
from evenflame.distributed.tensor._stages import StagedRunner, stages_of
from evenflame.distributed.tensor._sums import TreeRunner
from evenflame.distributed.tensor._views import AsStridedRunner, ViewRunner
from evenflame.distributed.tensor.placement_types import Placement, Shard, _shard_at, _ShardAt

# A product packs each operand before it multiplies. For one that outgrows the cache, that is much of the work, which
# ranks share only if they cut that operand. These are the costs of packing a byte, beside that of sending one.
_LARGE_OPERAND = 1 << 21
_PACKING_WITHIN_A_MACHINE, _PACKING_ACROSS_MACHINES = 1 / 4, 1 / 32


class Way(NamedTuple):
    """How operands and results lie along one dimension of the mesh."""

    operands: Placements
    results: Placements
    division: Division | None = None
    bytes_of_branches: float = 0


def _distinct_bytes(x: TensorType) -> int:
    return math.prod(size for size, stride in zip(x.shape, x.strides, strict=True) if stride) * x.dtype.itemsize


def _packing_cost(primitive: Primitive) -> float:
    if not isinstance(primitive, (MatMul, Convolution, TransposedConvolution, WeightGradient)):
        return 0
    return _PACKING_WITHIN_A_MACHINE if seat().local_size == seat().size else _PACKING_ACROSS_MACHINES


class Line(NamedTuple):
    """A call, as one dimension of the mesh sees it."""

    ranks: int
    operands: Sequence[Any]
    results: Sequence[TensorType]
    held: Placements
    """How each operand lies now."""
    wished: Sequence[Placement | None]
    """How each result must lie in the end, if that is given."""
    packing_cost: float
    is_weight_gradient: bool

    def cost(self, way: Way) -> float:
        inward = zip(self.operands, self.held, way.operands, strict=True)
        outward = zip(self.results, way.results, self.wished, strict=True)
        moves = (*inward, *outward)
        sent = way.bytes_of_branches + sum(self._bytes_sent(x, old, new) for x, old, new in moves if x and new)
        uncut = (
            _distinct_bytes(x) for x, cut in zip(self.operands, way.operands, strict=True) if x and not cut.is_shard()
        )
        repeated = sum(size for size in uncut if size >= _LARGE_OPERAND) * (self.ranks - 1) / self.ranks
        # A weight's gradient is about to be gathered, and pieces that are not runs of memory are copied twice more.
        result, cut = self.results[0], way.results[0]
        is_strided = self.is_weight_gradient and cut.is_shard() and not cut.is_shard(result.dim_order[0])
        return sent + self.packing_cost * (repeated + is_strided * _distinct_bytes(result) / self.ranks)

    def _bytes_sent(self, x: TensorType, old: Placement, new: Placement) -> float:
        if not isinstance(old, Shard) or old == new or not x.numel:
            return 0
        share = _distinct_bytes(x) / self.ranks
        if not isinstance(new, Shard):
            return share * (self.ranks - 1)
        if new.dim != old.dim:
            return share * (self.ranks - 1) / self.ranks
        size = x.shape[old.dim]
        pairs = zip(self.runs(old, size), self.runs(new, size), strict=True)
        fetched = max(
            stop - start - max(min(stop, end) - max(start, first), 0) for (first, end), (start, stop) in pairs
        )
        return share * self.ranks * fetched / size

    def runs(self, cut: Shard, size: int) -> list[tuple[int, int]]:
        return [cut._run(size, self.ranks, rank) for rank in range(self.ranks)]

    def along(self, axis: Axis, cut: Shard) -> Way:
        operands = tuple(cut._on(dim) if x else REPLICATE for x, dim in zip(self.operands, axis.operands, strict=True))
        return Way(operands, tuple(map(cut._on, axis.outputs)))

    def ways(self, axes: Sequence[Axis], series: Series | None) -> Iterator[Way]:
        """Ties go to the earliest: a cut that is already there, and then no cut."""
        has_cut = False
        for at, cut in enumerate((*self.held, *self.wished)):
            if isinstance(cut, Shard):
                has_cut = True
                yield from (self.along(axis, cut) for axis in axes if (*axis.operands, *axis.outputs)[at] == cut.dim)
        yield Way((REPLICATE,) * len(self.operands), (REPLICATE,) * len(self.results))
        if has_cut:
            for axis in axes:
                if axis.outputs[0] is not None and self.results[0].shape[axis.outputs[0]] > 1:
                    yield self.along(axis, Shard(0))
        if series is not None and self.ranks > 1:
            yield from self._trees(series)

    def _trees(self, series: Series) -> Iterator[Way]:
        cuts = zip(self.held, series.operands, strict=True)
        if (held := next((x for x, dim in cuts if isinstance(x, Shard) and x.dim == dim), None)) is None:
            return
        result = self.results[0]
        scattered = next((Shard(dim) for dim, size in enumerate(result.shape) if size >= self.ranks), REPLICATE)
        size = sum(x.numel * dtypes.at_least_float32(x.dtype).itemsize for x in self.results)
        is_small = size * self.ranks <= 2 * LARGEST_ENCLOSURE * len(self.results)
        for division in divisions(series, self.runs(held, series.size)):
            # Most sums are wanted whole. A small one saves a collective if every rank finishes all of it, and where
            # one of two ranks ends up with the total, it may as well send that as send half and get that half back.
            has_one_holder = self.ranks == 2 and sum(len(share.branches) for share in division.shares) == 1
            finisher = REPLICATE if is_small or has_one_holder else scattered
            spread = (self.ranks - 1) / (self.ranks if scattered.is_shard() else 1)
            cut = _shard_at(0, (series.indices(share.terms) for share in division.shares))
            sent = size * max(share.traffic(spread) for share in division.shares)
            yield Way(
                self.along(Axis(series.operands, ()), cut).operands, (finisher,) * len(self.results), division, sent
            )


def _fit_together(ways: Sequence[Way]) -> bool:
    trees = [way for way in ways if way.division]
    tensors = list(zip(*((*way.operands, *way.results) for way in ways), strict=True))
    if not trees:
        return all(map(is_well_formed, tensors))
    # A tree counts on its own bounds, so nothing else may cut the dimensions that it does.
    (tree, *more), others = trees, [way for way in ways if way is not trees[0]]
    shared = (
        isinstance(own, Shard) and other.is_shard(own.dim)
        for way in others
        for own, other in zip((*tree.operands, *tree.results), (*way.operands, *way.results), strict=True)
    )
    return not more and not any(shared) and all(map(is_well_formed, tensors))


def _cheapest(lines: Sequence[Line], axes: Sequence[Axis], series: Series | None) -> Sequence[Way]:
    priced = [[(line.cost(way), way) for way in line.ways(axes, series)] for line in lines]
    choices = sorted(itertools.product(*priced), key=lambda choice: sum(cost for cost, _ in choice))
    return next(ways for choice in choices if _fit_together(ways := [way for _, way in choice]))


def _wish(mesh: DeviceMesh, type: TensorType | None) -> Sequence[Placement | None]:
    """The placements of a destination, or of the tensor that a factory imitates, where they suit its shape."""

    def suits(cut: Placement) -> bool:
        if not isinstance(cut, Shard) or type is None:
            return True
        return cut.dim < type.ndim and (not isinstance(cut, _ShardAt) or cut.runs[-1][1] == type.shape[cut.dim])

    return [None] * mesh.ndim if type is None else [x if suits(x) else None for x in placements_on(mesh, type.place)]


def _plain(x: Any) -> Any:
    return x if x is None or x.is_number else x.changed(place=CPU)


def plan_call(
    layout: Layout, primitive: Primitive, operands: Sequence[Any], destinations: Sequence[Destination] | None
) -> Runner:
    if isinstance(primitive, AsStrided):
        return AsStridedRunner(primitive, _plain(operands[0]), layout)
    if isinstance(primitive, View):
        return ViewRunner(primitive, _plain(operands[0]), layout)

    # A factory's result lies as its `type` field says.
    imitated = field if isinstance(field := getattr(primitive, "type", None), TensorType) else None
    targets = [type for type, _ in destinations or ()]
    places = [x.place for x in (*targets, imitated, *operands) if x]
    mesh = common_mesh(place.mesh for place in places if isinstance(place, Layout))
    is_meta = any(place.device is devices.META_DEVICE for place in places)
    if imitated is not None:
        primitive = dataclasses.replace(primitive, type=imitated.changed(place=META if is_meta else CPU))  # type: ignore[type-var]
    plain = [*map(_plain, operands)]
    inferred = primitive.infer(*plain)
    results = [inferred] if isinstance(inferred, TensorType) else list(inferred)
    device = devices.META_DEVICE if is_meta else results[0].place.device

    held = [placements_on(mesh, x.place if x else CPU) for x in operands]
    has_values = not is_meta and mesh._coordinate is not None
    is_plain = [x is not None and x.place is CPU for x in operands]
    if has_values and (stages := stages_of(primitive, plain, mesh, held, is_plain)) is not None:
        return StagedRunner(inferred, stages)
    imitated = imitated if imitated and isinstance(imitated.place, Layout) else None
    wishes = [_wish(mesh, x) for x in targets] or [_wish(mesh, imitated)] * len(results)
    kind = _packing_cost(primitive), isinstance(primitive, WeightGradient)
    lines = [
        Line(ranks, plain, results, tuple(x[mesh_dim] for x in held), [x[mesh_dim] for x in wishes], *kind)
        for mesh_dim, ranks in enumerate(mesh.shape)
    ]
    ways = _cheapest(lines, primitive.independent_dims(*plain), series_of(primitive, plain) if has_values else None)

    def lying(choose: Any) -> list[Layout]:
        return [layout_of(mesh, placements, device) for placements in zip(*map(choose, ways), strict=True)]

    typed = tuple(x.changed(place=place) for x, place in zip(results, lying(lambda way: way.results), strict=True))
    call = primitive, operands, lying(lambda way: way.operands), typed if results[0] is not inferred else typed[0]
    for mesh_dim, way in enumerate(ways):
        if way.division is not None:
            return TreeRunner(*call, destinations, mesh_dim, way.division)
    return PieceRunner(*call, destinations)
