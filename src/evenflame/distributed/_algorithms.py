"""Collectives as rounds, on plain tensors and positions in the group. Reductions combine in rank order."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributed._exchange import LARGEST_ENCLOSURE, Round
from evenflame.distributed._groups import ProcessGroup

Rounds = Iterator[Round]


class ReduceOp(enum.Enum):
    """How a reduction combines two values. `AVG` divides the sum by the number of ranks."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]

_OPERATORS = {
    ReduceOp.SUM: "add",
    ReduceOp.AVG: "add",
    ReduceOp.PRODUCT: "mul",
    ReduceOp.MIN: "minimum",
    ReduceOp.MAX: "maximum",
    ReduceOp.BAND: "bitwise_and",
    ReduceOp.BOR: "bitwise_or",
    ReduceOp.BXOR: "bitwise_xor",
}


class FaithfulMean(enum.Enum):
    """As `ReduceOp.AVG`, but where all ranks hold one value it gives that, which dividing their sum may not."""

    MEAN = 0


Reduction = ReduceOp | FaithfulMean


def _combine(op: Reduction, parts: Sequence[Tensor], out: Tensor, own: int) -> None:
    """`out` may be `parts[own]`. The other parts are ours to overwrite."""
    if isinstance(op, FaithfulMean):
        first = parts[0].clone()
        agree = first != 0  # The sum of zeros has the right sign.
        for part in parts[1:]:
            agree &= part == first
        _combine(ReduceOp.MIN if out.dtype is dtypes.bool else ReduceOp.AVG, parts, out, own)
        out.copy_(ops.where(agree, first, out))
        return
    join, total = getattr(ops, _OPERATORS[op]), parts[0]
    if len(parts) == 1:
        out.copy_(total)
        return
    for at, part in enumerate(parts[1:], 2):
        total = join(total, part, out=out if at == len(parts) else parts[own == 0])
    if op is ReduceOp.AVG:
        out.div_(len(parts), rounding_mode=None if out.is_floating_point() or out.is_complex() else "trunc")


def reduce_scatter(group: ProcessGroup, pieces: Sequence[Tensor], out: Tensor, op: Reduction) -> Rounds:
    """Each rank gets the reduction of every rank's piece for it."""
    me = group.rank()
    parts = [pieces[me] if at == me else pieces[me].new_empty(out.shape) for at in range(group.size())]
    yield Round(dict(enumerate(pieces)), dict(enumerate(parts)))
    _combine(op, parts, out, me)


def all_gather(group: ProcessGroup, x: Tensor, outs: Sequence[Tensor]) -> Rounds:
    yield Round(dict.fromkeys(range(group.size()), x), dict(enumerate(outs)))


def reduce(group: ProcessGroup, x: Tensor, op: Reduction, root: int | None = None) -> Rounds:
    """Overwrite `x` on `root`, or on every rank. Each rank reduces one slice, so each sends `2 (n - 1) / n` of it."""
    me, size = group.rank(), group.size()
    receives = root in (None, me)
    if x.nbytes <= LARGEST_ENCLOSURE:
        yield from reduce_scatter(group, [x] * size, x if receives else x.new_empty(x.shape), op)
        return
    dense = x.contiguous() if receives else x.new_empty(x.shape).copy_(x)
    slices = dense.view(-1).tensor_split(size)
    yield from reduce_scatter(group, slices, slices[me], op)
    receivers = range(size) if root is None else [root]
    yield Round(dict.fromkeys(receivers, slices[me]), dict(enumerate(slices)) if receives else {})
    if receives and dense is not x:
        x.copy_(dense)


def broadcast(group: ProcessGroup, x: Tensor, root: int) -> Rounds:
    yield Round(dict.fromkeys(range(group.size()), x) if group.rank() == root else {}, {root: x})
