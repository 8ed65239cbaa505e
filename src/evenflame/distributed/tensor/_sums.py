"""Sums over a sharded dimension, in the one-process order.

That order is a tree. Each rank works out the branches that lie within its own terms, with the ordinary kernel,
and the ranks then exchange branches and finish the tree, each for a part of the result.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._core import dtypes
from evenflame._core.execution import Destination
from evenflame._core.operators import ops
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import lines, product
from evenflame._ops.convolution.primitives import WeightGradient
from evenflame._ops.normalization.layers import LayerNormParameterGradients
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.reductions.totals import Sum
from evenflame.distributed.tensor._dtensor import assemble, laid_out
from evenflame.distributed.tensor._geometry import REPLICATE, box_of, sizes_of
from evenflame.distributed.tensor._layout import Layout, layout_of, unrecorded
from evenflame.distributed.tensor._moves import plan_move
from evenflame.distributed.tensor._pieces import PieceRunner, run_unseen
from evenflame.distributed.tensor.placement_types import Shard, _shard_at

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


def _joined(series: Series, branches: dict[range, Tensor]) -> Tensor:
    def total(start: int, span: int) -> Tensor:
        whole = range(start, min(start + span, series.terms))
        if whole in branches:
            return branches[whole]
        if span == series.group:
            return functools.reduce(operator.add, (x for run, x in branches.items() if run.start in whole))
        left, middle = total(start, span // 2), start + span // 2
        return left + total(middle, span // 2) if middle < series.terms else left

    return total(0, series.group << ((series.terms - 1) // series.group).bit_length())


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

        def with_cut(placements: Any, cut: Any) -> Any:
            return (*placements[:mesh_dim], cut, *placements[mesh_dim + 1 :])

        box = box_of(result.shape, mesh, with_cut(layout.placements, REPLICATE))
        self.primitive = primitive.part(result.shape, [run.start for run in box], sizes_of(box))
        rank, each = mesh.get_local_rank(mesh_dim), series.terms_per_index
        self.runs = [(run.start // each - bounds[rank], len(run) // each) for run in branches[rank]]
        # All outputs have one shape, so their branches travel as one tensor: [branch, output, *shape].
        counts = tuple(itertools.accumulate(map(len, branches), initial=0))
        stack = result.new((counts[-1], len(self.output_types), *result.shape)).changed(place=layout_of(mesh, ()))
        after = tuple(cut._on(cut.dim + 2) if isinstance(cut, Shard) else cut for cut in layout.placements)
        self.exchange = plan_move(stack, mesh, with_cut(after, _shard_at(0, counts)), after)
        self.stack_shape = len(self.runs), len(self.output_types), *sizes_of(box)

    def _branch(self, pieces: Sequence[Any], start: int, length: int) -> Sequence[Tensor]:
        dims = self.division.series.operands
        terms = [
            x if x is None or dim is None else x.narrow(dim, start, length) for x, dim in zip(pieces, dims, strict=True)
        ]
        made = run_unseen(self.primitive, terms)
        return (made,) if self.single else made

    def run(self, operands: Sequence[Any]) -> Any:
        pieces = self.pieces(operands)
        with unrecorded():
            runs = self.runs if math.prod(self.stack_shape) else ()
            sums = [x for run in runs for x in self._branch(pieces, *run)]
            if not sums:
                stack = ops.empty(self.stack_shape, dtype=self.output_types[0].dtype, device="cpu")
            else:
                stack = (sums[0] if len(sums) == 1 else ops.stack(sums)).reshape(self.stack_shape)
            stack = stack if self.exchange is None else self.exchange(stack)
            branches = dict(zip(itertools.chain(*self.division.branches), stack.unbind(), strict=True))
            totals = map(laid_out, _joined(self.division.series, branches).unbind(), self.local_types)
            results = tuple(map(assemble, self.output_types, (x.detach() for x in totals)))
        return results[0] if self.single else results
