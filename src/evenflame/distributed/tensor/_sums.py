"""Sums over a sharded dimension, in the one-process order.

That order is a tree. Each rank works out the branches that lie within its own terms, with the ordinary kernel,
and passes on the running total of a group that it cannot finish. Ranks then exchange branches and finish the tree,
each for a part of the result.
"""

from __future__ import annotations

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
from evenflame.distributed._unrecorded import run_unrecorded, unrecorded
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
from evenflame.distributed.tensor._partial_sums import ADD_IN_ORDER, PartialSums, as_summed
from evenflame.distributed.tensor._pieces import PieceRunner, own_part
from evenflame.distributed.tensor._series import Division, Series

_MOST_BYTES_OF_BLOCKS = 1 << 24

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


def _as_it_lies(x: Tensor) -> Tensor:
    """The memory of a dense tensor as a vector, which can be sent without a copy."""
    return make_tensor(x._storage, x._offset, x._type.new((x._type.numel,)))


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
            as_summed(primitive, piece_type(x.changed(dtypes.at_least_float32(x.dtype)), sizes_of(box)))
            for x in self.output_types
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

        def summing(*runs: range) -> PartialSums:
            return PartialSums(self.primitive, self.series, self.series.indices(self.own.terms)[0], runs)

        blocks, runs = self.own.blocks, [*self.own.branches, *filter(None, [self.own.opened])][bool(self.own.blocks) :]
        self.all_sums, self.other_sums = summing(*blocks, *runs), summing(*runs)
        are_large = len(blocks) * sum(x.extent for x in self.branch_types) > _MOST_BYTES_OF_BLOCKS
        self.late_blocks = [summing(block) for block in blocks] if are_large else []
        """Blocks are best made at once, while the rank before is making its total. But large ones would fill memory."""
        closes_first_group = bool(self.own.branches) and not self.own.branches[0].start
        self.runs_in_the_result = closes_first_group and self.branch_types == self.local_types
        """Whether the running total can be kept where the result is to be, which saves a copy."""

    def _sums(self, call: PartialSums, pieces: Sequence[Any]) -> list[Sums]:
        count = len(self.branch_types)
        if not (call.runs and self.branch_types[0].numel):
            return [[*map(uninitialised, self.branch_types)] for _ in call.runs]
        made = run_unrecorded(call, pieces)
        return [made[at : at + count] for at in range(0, len(made), count)]

    def _steps(
        self, group: ProcessGroup, tag: Any, blocks: Iterable[Sequence[Sums]], sums: list[Sums], totals: Sums
    ) -> Iterator[Round | Work]:
        if self.own.blocks:
            sums.insert(0, running := totals if self.runs_in_the_result else [*map(uninitialised, self.branch_types)])
            yield from [Reception(_as_it_lies(x), group, None, self.previous, tag) for x in running]
            for some in blocks:
                for total, *terms in zip(running, *some, strict=True):
                    ADD_IN_ORDER(total, *terms, out=total)
        if self.own.opened:
            yield from [isend(_as_it_lies(x), None, group, tag, self.next) for x in sums.pop()]  # type: ignore[misc]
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
        pieces, totals = self.pieces(operands), [*map(uninitialised, self.local_types)]
        blocks: Iterable[Sequence[Sums]]
        with unrecorded():
            if self.widens:
                pieces = [x if x is None else x.to(dtypes.at_least_float32(x.dtype)) for x in pieces]
            if self.late_blocks and _will_keep_their_values(operands):
                pieces = [*map(_pinned, pieces)]
                sums, blocks = self._sums(self.other_sums, pieces), (self._sums(x, pieces) for x in self.late_blocks)
            else:
                sums, count = self._sums(self.all_sums, pieces), len(self.own.blocks)
                sums, blocks = sums[count:], [sums[:count]]
        group = self.mesh.get_group(self.mesh_dim)
        steps = self._steps(group, group._next_turn(), blocks, sums, totals)
        with background:
            work = start(group, self.name, self.details, steps, can_wait=can_wait())
            results = tuple(map(assemble, self.output_types, [once_done(work, total) for total in totals]))
        return results[0] if self.single else results
