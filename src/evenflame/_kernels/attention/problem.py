"""What the attention kernels share: their arguments, the scoring rule, and dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from evenflame._codegen.builder import (
    U32,
    Buffer,
    Pointer,
    Scalar,
    Span,
    Value,
    loop,
    maximum,
    minimum,
    round_up,
    scratch,
    select,
    target,
)
from evenflame._codegen.records import record
from evenflame._kernels.attention.masks import MASKED, bias_of
from evenflame._kernels.iteration import Odometer
from evenflame._kernels.macrokernel import Size, multiply_strip
from evenflame._kernels.matrices import Matrix
from evenflame._kernels.microkernel import BLOCK, TileShape
from evenflame._kernels.philox import SPARE_WORDS, Draw, fill_words, is_kept

_Scratch = TypeVar("_Scratch", bound=tuple)
_SCRATCH_ALIGNMENT = 16


class Dropout(NamedTuple):
    """Drops the weights that a dropout of the whole matrix of them would."""

    draw: Draw
    probability: Any
    first_head: Any
    heads: Odometer
    """With these, a part of the batch finds each of its heads' place in the whole."""

    def rescaling(self, element: Scalar) -> Value:
        return select(self.probability < 1, 1 / (1 - self.probability), 0).to(element)

    def fill_kept(self, first: Value, count: Value, words: Pointer, out: Pointer) -> None:
        """Write 1 or 0 for `count` weights from logical index `first`, in whole vectors."""
        drawn, lanes = fill_words(self.draw, first, count, words.cast(U32)), target().lanes(out.element)
        for start in loop(0, count, lanes):
            out[Span(start, lanes)] = is_kept(drawn[Span(start, lanes)], self.probability)


def random_words_size(count: int) -> int:
    return count + SPARE_WORDS + _SCRATCH_ALIGNMENT


@record
class Attention:
    """All buffers have the same batch dims, and `mask` has a row for each query and a column for each key."""

    query: Buffer
    key: Buffer
    value: Buffer
    mask: Buffer | None
    is_causal: bool
    scale: float
    dropout: Dropout | None

    @property
    def element(self) -> Scalar:
        return self.query.element.computed

    @property
    def heads(self) -> int:
        return math.prod(self.query.shape[:-2])

    @property
    def rules(self) -> Rules:
        keys, key_size = self.key.shape[-2:]
        return Rules(self.query.shape[-2], keys, key_size, self.value.shape[-1], self.scale, self.dropout)


class Rules(NamedTuple):
    """A kernel argument: all that is the same for every head."""

    queries: Any
    keys: Any
    key_size: Any
    value_size: Any
    scale: Any
    dropout: Any

    def score(self, product: Value, is_reached: Value, mask: Value | None, mask_element: Scalar | None) -> Value:
        """Masked scores are selected away, as their keys may hold anything."""
        score = product * self.scale.to(product.element)
        if mask is not None and mask_element is not None:
            bias = bias_of(mask.to(product.element), mask_element)
            score, is_reached = score + bias, is_reached & (bias != MASKED)
        return select(is_reached, score, MASKED)

    def weight_index(self, head: Value, query: Value, key: Value) -> Value:
        (skipped,) = self.dropout.heads.offsets(head, 1)
        index: Value = ((self.dropout.first_head + skipped) * self.queries + query) * self.keys + key
        return index

    def normalizer(self, total: Value) -> Value:
        """What turns weights into probabilities, and makes up for dropout."""
        inverse = reciprocal(total)
        return inverse * self.dropout.rescaling(total.element) if self.dropout else inverse


def reciprocal(total: Value) -> Value:
    return select(total == 0, 0, 1 / total)


def usable_peak(highest: Value) -> Value:
    """With every key masked, any finite peak gives weights of zero."""
    return select(highest == MASKED, 0, highest)


def multiply_features(left: Matrix, right: Matrix, out: Matrix, size: Size, shape: TileShape) -> None:
    """`out = left @ right` for one strip, over at most one group of features."""
    rows, depth, columns = size
    for start in loop(0, maximum(depth, 1), BLOCK):
        part = rows, minimum(depth - start, BLOCK), columns
        multiply_strip(left.at(0, start), right.at(start), out, part, start == 0, shape=shape, left_in_panels=False)


def lay_out(sizes: _Scratch, element: Scalar) -> tuple[_Scratch, int]:
    """Turn a named tuple of sizes into one of offsets in a thread's scratch, and give that scratch's bytes."""
    ends = [0]
    for size in sizes:
        ends.append(ends[-1] + round_up(size, _SCRATCH_ALIGNMENT))
    kind: Any = type(sizes)
    return kind(*ends[:-1]), ends[-1] * element.size


def scratch_buffers(offsets: _Scratch, element: Scalar) -> _Scratch:
    return type(offsets)(*(scratch(element) + offset for offset in offsets))


def vector_spans(shape: TileShape) -> Sequence[Span]:
    return [Span(first, shape.lanes) for first in range(0, shape.columns, shape.lanes)]
