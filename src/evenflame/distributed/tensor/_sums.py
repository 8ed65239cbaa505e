"""Sums over a sharded dimension, in the one-process order.

That order is a tree. Each rank works out the branches that lie within its own terms, with the ordinary kernel,
and passes on the running total of a group that it cannot finish. Ranks then exchange branches and finish the tree,
each for a part of the result.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from evenflame._core import dtypes
from evenflame._core.execution import Destination
from evenflame._core.modes import modes
from evenflame._core.primitive import Primitive
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor, uninitialised
from evenflame._core.types import TensorType
from evenflame._ops.views import replaced
from evenflame.distributed._exchange import Round, start
from evenflame.distributed._groups import ProcessGroup
from evenflame.distributed._point_to_point import Reception, isend
from evenflame.distributed._unrecorded import unrecorded
from evenflame.distributed._work import Work
from evenflame.distributed.tensor._arrivals import background, can_wait, once_done
from evenflame.distributed.tensor._dtensor import assemble
from evenflame.distributed.tensor._geometry import (
    REPLICATE,
    box_of,
    coordinates_along,
    piece_type,
    sizes_of,
    window,
    within,
)
from evenflame.distributed.tensor._layout import Layout
from evenflame.distributed.tensor._pieces import PieceRunner, own_part, run_unseen
from evenflame.distributed.tensor._series import Division, Series

Sums = Sequence[Tensor]
"""One for each of the primitive's outputs."""


def _joined(series: Series, branches: dict[range, Tensor]) -> Tensor:
    """Finish the tree. The branches are overwritten."""

    def node(start: int, span: int) -> Tensor:
        if (whole := range(start, min(start + span, series.terms))) in branches:
            return branches[whole]
        left, middle = node(start, span // 2), start + span // 2
        return left.add_(node(middle, span // 2)) if middle < series.terms else left

    return node(0, series.group << ((series.terms - 1) // series.group).bit_length())


def _will_keep_their_values(operands: Sequence[Any]) -> bool:
    """During a backward pass, only a hook that updates parameters overwrites anything."""
    owners = [x if x._base is None else x._base for x in operands if isinstance(x, Tensor)]
    is_backward = modes.after_backward is not None and not modes.grad
    return is_backward and not any(x._requires_grad and x._node is None for x in owners)


def _pinned(x: Any) -> Any:
    """`x`, on memory that `fully_shard` cannot release."""
    if not isinstance(x, Tensor):
        return x
    return make_tensor(Storage(x._storage.size, (x._storage.owner, x._storage.address)), x._offset, x._type)


class TreeRunner(PieceRunner):
    """Along `mesh_dim` the operands are cut as `division` says. The results may be cut there in any way."""

    def __init__(
        self,
        primitive: Primitive,
        operands: Sequence[TensorType | None],
        wanted: Sequence[Layout],
        inferred: Any,
        destinations: Sequence[Destination] | None,
        mesh_dim: int,
        division: Division,
    ) -> None:
        super().__init__(primitive, operands, wanted, inferred, destinations)
        result, layout = self.output_types[0], self.output_types[0].place
        assert isinstance(layout, Layout)
        self.mesh, self.mesh_dim, (self.series, self.shares) = layout.mesh, mesh_dim, division
        self.writes_directly, self.details = False, f"{primitive.name}, {result}"
        self.name = "reduce_scatter_tensor" if layout.placements[mesh_dim].is_shard() else "all_reduce"
        uncut = replaced(layout.placements, mesh_dim, REPLICATE)
        box, self.primitive = (
            box_of(result.shape, self.mesh, uncut),
            own_part(primitive, result.shape, self.mesh, uncut),
        )
        self.branch_types = [
            piece_type(x.changed(dtypes.at_least_float32(x.dtype)), sizes_of(box)) for x in self.output_types
        ]
        self.widens = self.branch_types[0].dtype is not result.dtype
        """Sixteen-bit floats are summed in float32 and rounded once, so that is how their branches travel."""
        coordinates = coordinates_along(self.mesh, [mesh_dim])
        self.parts = [within(box_of(result.shape, self.mesh, layout.placements, at), box) for at in coordinates]
        """What each rank finishes."""
        self.rank = self.mesh.get_local_rank(mesh_dim)
        self.own, busy = self.shares[self.rank], [rank for rank, share in enumerate(self.shares) if share.terms]
        self.previous = max((rank for rank in busy if rank < self.rank), default=None)
        self.next = min((rank for rank in busy if rank > self.rank), default=None)

    def _sum(self, pieces: Sequence[Any], terms: range) -> Sums:
        if not self.branch_types[0].numel:
            return [*map(uninitialised, self.branch_types)]
        (first, stop), each, primitive = self.series.indices(terms), self.series.terms_per_index, self.primitive
        if terms != range(first * each, stop * each):
            counted = range(terms.start - first * each, terms.stop - first * each)
            primitive = dataclasses.replace(primitive, terms=counted)  # type: ignore[type-var]
        at, cuts = first - self.series.indices(self.own.terms)[0], zip(pieces, self.series.operands, strict=True)
        operands = [
            x if dim is None or x.shape[dim] == stop - first else x.narrow(dim, at, stop - first) for x, dim in cuts
        ]
        if self.widens:
            operands = [x if x is None else x.to(dtypes.at_least_float32(x.dtype)) for x in operands]
        made = run_unseen(primitive, operands)
        return (made,) if self.single else made

    def _steps(
        self, group: ProcessGroup, tag: Any, blocks: Iterable[Sums], sums: list[Sums], totals: Sums
    ) -> Iterator[Round | Work]:
        if self.own.blocks:
            sums.insert(0, running := [*map(uninitialised, self.branch_types)])
            yield from [Reception(x, group, None, self.previous, tag) for x in running]
            for block in blocks:
                for total, term in zip(running, block, strict=True):
                    total.add_(term)
        if self.own.opened:
            yield from [isend(x, None, group, tag, self.next) for x in sums.pop()]  # type: ignore[misc]
        for output, total in enumerate(totals):
            wide = total.new_empty(total.shape, dtype=dtypes.at_least_float32(total.dtype)) if self.widens else total
            yield from self._finish([x[output] for x in sums], wide)
            if self.widens:
                total.copy_(wide)

    def _finish(self, own: Sequence[Tensor], total: Tensor) -> Iterator[Round]:
        """In round i, each rank hands out its branch i. The first of all arrives where the total is to be."""
        branches: dict[range, Tensor] = {}
        for turn in range(max(len(share.branches) for share in self.shares)):
            outgoing = dict(enumerate(window(own[turn], part) for part in self.parts)) if turn < len(own) else {}
            runs = {rank: share.branches[turn] for rank, share in enumerate(self.shares) if turn < len(share.branches)}
            incoming = {
                rank: total if not run.start else outgoing[rank] if rank == self.rank else uninitialised(total._type)
                for rank, run in runs.items()
            }
            yield Round(outgoing, incoming)
            branches |= {runs[rank]: x for rank, x in incoming.items()}
        _joined(self.series, branches)

    def run(self, operands: Sequence[Any]) -> Any:
        pieces, totals = [*map(_pinned, self.pieces(operands))], [*map(uninitialised, self.local_types)]
        runs = [*self.own.branches, *filter(None, [self.own.opened])][bool(self.own.blocks) :]
        # Blocks that are made only once the running total has come are added while they are still in the cache.
        blocks: Iterable[Sums] = (self._sum(pieces, terms) for terms in self.own.blocks)
        are_stable = _will_keep_their_values(operands)
        with unrecorded():
            sums, blocks = [self._sum(pieces, terms) for terms in runs], blocks if are_stable else list(blocks)
        group = self.mesh.get_group(self.mesh_dim)
        steps = self._steps(group, group._next_turn(), blocks, sums, totals)
        with background:
            work = start(group, self.name, self.details, steps, can_wait=can_wait())
            results = tuple(map(assemble, self.output_types, [once_done(work, total) for total in totals]))
        return results[0] if self.single else results
