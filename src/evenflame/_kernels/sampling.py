"""Fill a buffer with a function of random words."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import (
    U32,
    Buffer,
    Plan,
    Scalar,
    Value,
    kernel,
    minimum,
    scratch,
    split_index,
    tasks,
)
from evenflame._codegen.symbolic import typical
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.iteration import Dim, Odometer, merged_dims
from evenflame._kernels.philox import SPARE_WORDS, Draw, fill_words

_ELEMENTS_PER_TASK = 1024


class Shard(NamedTuple):
    """Where a buffer starts in the larger tensor whose logical indices count its draws."""

    whole_shape: tuple[int, ...]
    origin: tuple[int, ...]


@kernel
def _sample(draw: Draw, destination: Destination, rows: Odometer, first: Value, width: Value, *, word: Scalar) -> None:
    words_each = word.size // U32.size
    parts = (width + (_ELEMENTS_PER_TASK - 1)) // _ELEMENTS_PER_TASK
    for task in tasks():
        row, part = split_index(task, parts)
        row_index, *offsets = rows.offsets(row, 1 + len(destination.data))
        column = part * _ELEMENTS_PER_TASK
        count = minimum(width - column, _ELEMENTS_PER_TASK)
        words = fill_words(draw, (first + row_index + column) * words_each, count * words_each, scratch(U32))
        destination.moved(offsets).at(column).store_run(words.cast(word), count)


def _is_turned(x: Buffer) -> bool:
    """Whether it is large, and dense along another dimension than its last."""
    steps = [typical(stride) for size, stride in zip(x.shape, x.strides, strict=True) if typical(size) > 1]
    return typical(x.numel) > _ELEMENTS_PER_TASK and steps[-1] > 1 and 1 in steps


def sample(plan: Plan, draw: Draw, word: Scalar, law: Epilogue, out: Buffer, shard: Shard | None = None) -> None:
    """Plan `out = law(word)`, where each element has a random `word` of its own: a uint32 or a uint64."""
    if _is_turned(out):
        # Words come in logical order, and a transposition costs less than writing each element on its own.
        dense = plan.temporary(out.element, out.shape)
        operands = tuple(contiguous(plan, x) if isinstance(x, Buffer) and _is_turned(x) else x for x in law.operands)
        sample(plan, draw, word, replace(law, operands=operands), dense, shard)
        return copy(plan, dense, out)
    steps = contiguous_strides(shard.whole_shape if shard else out.shape)
    first = sum(start * step for start, step in zip(shard.origin, steps, strict=True)) if shard else 0
    buffers = law.buffers(out)
    dims = merged_dims([out.strided(out.shape, steps), *buffers], range(out.ndim))
    width, (_, *strides) = dims.pop() if dims and dims[-1].strides[0] == 1 else Dim(1, (1,) * (1 + len(buffers)))
    destination = Destination.of(out, law, [Dim(width, tuple(strides))])
    plan.launch(
        _sample(draw, destination, Odometer.over(plan, dims), first, width, word=word),
        tasks=math.prod(dim.size for dim in dims) * -(-width // _ELEMENTS_PER_TASK),
        cost=80 + min(width, _ELEMENTS_PER_TASK) * word.size,
        scratch=_ELEMENTS_PER_TASK * word.size + SPARE_WORDS * U32.size,
    )
