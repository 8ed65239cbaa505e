"""Sums over a sharded dimension, in the one-process order.

That order is a tree. Each rank works out the branches that lie within its own terms, with the ordinary kernel,
and the ranks then exchange branches and finish the tree, each for a part of the result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evenflame._core import dtypes
from evenflame._core.execution import Destination
from evenflame._core.operators import ops
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import TensorType
from evenflame._kernels import lines, product
from evenflame._ops.convolution.primitives import WeightGradient
from evenflame._ops.normalization.layers import LayerNormParameterGradients
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.reductions.totals import Sum
from evenflame._ops.views import replaced
from evenflame.distributed._exchange import Round, start
from evenflame.distributed.tensor._arrivals import background, once_done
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
from evenflame.distributed.tensor._layout import Layout, unrecorded
from evenflame.distributed.tensor._pieces import PieceRunner, run_unseen

_MOST_IMBALANCE = 1.25
_MOST_BRANCHES = 64


class Series(NamedTuple):
    """A dimension that a call sums over. Blocks are added in order to make groups, and groups join as a binary tree."""

    operands: tuple[int | None, ...]
    size: int
    terms_per_index: int
    block: int
    group: int

    @property
    def terms(self) -> int:
        return self.size * self.terms_per_index


def series_of(primitive: Primitive, operands: Sequence[Any]) -> Series | None:
    x = operands[0] if operands else None
    if x is None or x.dtype is not dtypes.at_least_float32(x.dtype):
        return None  # A 16-bit branch would be rounded too early.
    products, sums = (product.BLOCK, product.GROUP), (lines.BLOCK, lines.BLOCK)
    match primitive:
        case MatMul(transposes_left=left, transposes_right=right) if operands[2] is None:
            dims = x.ndim - 1 - left, operands[1].ndim - 2 + right, None
            return Series(dims, x.shape[dims[0]], 1, *products)
        case WeightGradient():
            return Series((0, 0), x.shape[0], math.prod(operands[1].shape[2:]), *products)
        case Sum(dims=(dim,)):
            return Series((dim,), x.shape[dim], 1, *sums)
        case LayerNormParameterGradients(shape=shape) if x.ndim > len(shape):
            return Series((0, 0, None, 0, 0), x.shape[0], math.prod(x.shape[1 : -len(shape)]), *sums)
    return None


def _branches(series: Series, start: int, stop: int) -> list[range] | None:
    """The fewest runs of terms that cover these, and whose own sums are nodes of the whole's tree."""
    runs: list[range] = []
    while start < stop:
        span = series.block if start % series.group else series.group
        while span >= series.group and start % (2 * span) == 0 and start + span < stop:
            if min(start + 2 * span, series.terms) > stop:
                break
            span *= 2
        runs.append(range(start, start := min(start + span, stop)))
        if start % series.terms_per_index or len(runs) > _MOST_BRANCHES:
            return None
    return runs


class Division(NamedTuple):
    """Which indices of a series each rank takes, and the branches that it makes of them."""

    series: Series
    bounds: tuple[int, ...]
    branches: list[list[range]]


def divisions(series: Series, held: Sequence[int]) -> list[Division]:
    """The ways to share a series fairly whose bounds are the nearest usable ones to those `held`."""
    found, each = [], series.terms_per_index
    for unit in (series.block, series.group):
        step = math.lcm(unit, each) // each
        bounds = (*(min((bound + step // 2) // step * step, series.size) for bound in held[:-1]), series.size)
        branches = [_branches(series, start * each, stop * each) for start, stop in itertools.pairwise(bounds)]
        longest, longest_held = (max(b - a for a, b in itertools.pairwise(x)) for x in (bounds, held))
        if None not in branches and 0 < longest <= _MOST_IMBALANCE * longest_held:
            found.append(Division(series, bounds, branches))  # type: ignore[arg-type]
    return found


def _join(series: Series, branches: dict[range, Tensor], out: Tensor) -> None:
    """Finish the tree. The branches are overwritten."""

    def terms(start: int, span: int) -> list[Tensor]:
        """What to add, in order, for the node that has `span` terms from `start`."""
        whole, middle = range(start, min(start + span, series.terms)), start + span // 2
        if whole in branches:
            return [branches[whole]]
        if span == series.group:
            return [branches[run] for run in sorted(branches, key=lambda run: run.start) if run.start in whole]
        left = terms(start, span // 2)
        return [*left, functools.reduce(Tensor.add_, terms(middle, span // 2))] if middle < series.terms else left

    *first, last = terms(0, series.group << ((series.terms - 1) // series.group).bit_length())
    if first:
        ops.add(functools.reduce(Tensor.add_, first), last, out=out)
    else:
        out.copy_(last)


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
        self.writes_directly, self.division = False, division
        result, layout = self.output_types[0], self.output_types[0].place
        assert isinstance(layout, Layout)
        mesh, (series, bounds, branches) = layout.mesh, division
        box = box_of(result.shape, mesh, replaced(layout.placements, mesh_dim, REPLICATE))
        self.primitive = primitive.part(result.shape, [run.start for run in box], sizes_of(box))
        rank, each = mesh.get_local_rank(mesh_dim), series.terms_per_index
        self.runs = [(run.start // each - bounds[rank], len(run) // each) for run in branches[rank]]
        self.mesh, self.mesh_dim, self.details = mesh, mesh_dim, f"{primitive.name}, {result}"
        coordinates = coordinates_along(mesh, [mesh_dim])
        self.shares = [within(box_of(result.shape, mesh, layout.placements, at), box) for at in coordinates]
        """The part of a branch that each rank finishes."""
        self.branch_types = [piece_type(x, sizes_of(box)) for x in self.output_types]

    def _branch(self, pieces: Sequence[Any], start: int, length: int) -> Sequence[Tensor]:
        if not self.branch_types[0].numel:
            return [*map(uninitialised, self.branch_types)]
        cuts = zip(pieces, self.division.series.operands, strict=True)
        made = run_unseen(
            self.primitive, [x if x is None or dim is None else x.narrow(dim, start, length) for x, dim in cuts]
        )
        return (made,) if self.single else made

    def _rounds(self, own: Sequence[Sequence[Tensor]], totals: Sequence[Tensor]) -> Iterator[Round]:
        """In round i, each rank hands out its branch i."""
        me, branches = self.mesh.get_local_rank(self.mesh_dim), self.division.branches
        for output, total in enumerate(totals):
            found: dict[range, Tensor] = {}
            for turn in range(max(map(len, branches))):
                outgoing = dict(enumerate(window(own[turn][output], x) for x in self.shares)) if turn < len(own) else {}
                senders = [rank for rank, runs in enumerate(branches) if turn < len(runs)]
                incoming = {rank: outgoing[me] if rank == me else uninitialised(total._type) for rank in senders}
                yield Round(outgoing, incoming)
                found |= {branches[rank][turn]: x for rank, x in incoming.items()}
            _join(self.division.series, found, total)

    def run(self, operands: Sequence[Any]) -> Any:
        pieces, totals = self.pieces(operands), [*map(uninitialised, self.local_types)]
        with unrecorded():
            rounds = self._rounds([self._branch(pieces, *run) for run in self.runs], totals)
        work = start(self.mesh.get_group(self.mesh_dim), "reduce_scatter_tensor", self.details, rounds)
        with background:
            results = tuple(map(assemble, self.output_types, [once_done(work, total) for total in totals]))
        return results[0] if self.single else results
