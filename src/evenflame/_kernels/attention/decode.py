"""Attention for decoding: one query at a time, with the same arithmetic as `flash`. It never reads a masked value.

Any query for which `flash` found a NaN is computed again here.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Span,
    Value,
    Variable,
    as_value,
    constant,
    first_lanes,
    fma,
    is_nan,
    kernel,
    loop,
    maximum,
    minimum,
    round_up,
    select,
    spans,
    split_index,
    tasks,
    when,
)
from evenflame._kernels.attention.masks import MASKED, extent_of
from evenflame._kernels.attention.problem import (
    Attention,
    Rules,
    lay_out,
    random_words_size,
    scratch_buffers,
    usable_peak,
)
from evenflame._kernels.functions import exp_of_nonpositive
from evenflame._kernels.gemm.gemv import sum_blocks, transposing_shape
from evenflame._kernels.matrices import Batch, Matrix
from evenflame._kernels.microkernel import BLOCK, Block, TileShape, join_parts, ordered_blocks, sum_levels

_FEATURE_BYTES = 256  # Enough features at once to hide the latency of their chains.
_CHECKS_PER_TASK = 256


class _Scratch(NamedTuple):
    parts: Any
    scores: Any
    weights: Any
    words: Any
    sums: Any
    """The sum of the weights, then the output."""


def _score(
    rules: Rules, buffers: _Scratch, query: Matrix, key: Matrix, mask: Matrix | None, keys: Value, shape: TileShape
) -> Value:
    """Fill `scores` for the first `keys` keys, and return the highest."""
    width = shape.columns
    peaks = Variable(constant(MASKED, shape.element, width))
    for first in loop(0, keys, width):
        count, scores = minimum(keys - first, width), buffers.scores + first
        sum_blocks(query, key.at(first).transposed, buffers.parts, (as_value(1), rules.key_size, count), shape)
        join_parts(buffers.parts, width, rules.key_size, scores, width, BLOCK)
        is_reached = first_lanes(count, width)
        entry = (mask.data[Span(first, width, is_reached)], mask.data.element) if mask else (None, None)
        scores[Span(0, width)] = score = rules.score(scores[Span(0, width)], is_reached, *entry)
        peaks.value = maximum(score, peaks.value)
    highest = peaks.value.lane(0)
    for lane in range(1, width):
        highest = maximum(peaks.value.lane(lane), highest)
    return usable_peak(highest)


def _add_block(rules: Rules, buffers: _Scratch, block: Block, peak: Value, value: Matrix, shape: TileShape) -> None:
    """With dropout, `weights` arrives holding what is kept."""
    total = Variable(peak.like(0))
    for first in loop(block.start, block.stop, shape.columns):
        span = Span(first, shape.columns)
        weights = exp_of_nonpositive(buffers.scores[span] - peak)
        for lane in range(shape.columns):
            total.value += weights.lane(lane)
        buffers.weights[span] = weights * buffers.weights[span] if rules.dropout else weights
    buffers.sums[0] = select(block.opens_group, 0, buffers.sums[0]) + total.value
    for span in spans(rules.value_size, lanes=_FEATURE_BYTES // shape.element.size):
        chains = Variable(constant(0, shape.element, span.lanes))
        for key in loop(block.start, block.stop):
            with when(buffers.scores[key] != MASKED):
                chains.value = fma(buffers.weights[key], value.at(key).data[span], chains.value)
        whole = Span(1 + span.start, span.lanes)
        buffers.sums[whole] = select(block.opens_group, 0, buffers.sums[whole]) + chains.value


def _attend(
    rules: Rules, buffers: _Scratch, matrices: list[Any], head: Value, index: Value, sums_size: Value, shape: TileShape
) -> None:
    query, key, value, mask, extents, out, statistics = matrices
    first, stop = extent_of(extents, index)
    peak = _score(rules, buffers, query.at(index), key.at(first), mask and mask.at(index, first), stop - first, shape)
    if rules.dropout:
        rules.dropout.fill_kept(rules.weight_index(head, index, first), stop - first, buffers.words, buffers.weights)
    for block in ordered_blocks(stop - first, buffers.sums, sums_size):
        _add_block(rules, buffers, block, peak, value.at(first), shape)
    normalizer = rules.normalizer(buffers.sums[0])
    for span in spans(rules.value_size, lanes=shape.lanes):
        out.at(index).data[span] = buffers.sums[span + 1] * normalizer
    statistics.data[index], statistics.at(1).data[index] = peak, buffers.sums[0]


@kernel
def _decode_attention(
    heads: Batch,
    rules: Rules,
    offsets: _Scratch,
    sums_size: Value,
    band: Value,
    only_failed: Value,
    *,
    shape: TileShape,
) -> None:
    buffers = scratch_buffers(offsets, shape.element)
    for task in tasks():
        head, position = split_index(task, split_index(rules.queries + band - 1, band)[0])
        matrices = heads.member(head)
        totals = matrices[-1].at(1).data
        for index in loop(position * band, minimum((position + 1) * band, rules.queries)):
            with when((only_failed == 0) | is_nan(totals[index])):
                _attend(rules, buffers, matrices, head, index, sums_size, shape)


def decode_attention(plan: Plan, problem: Attention, results: list[Buffer], only_failed: bool) -> None:
    """`results` are the extents, the output and the statistics."""
    shape, rules = transposing_shape(problem.element, rows=1), problem.rules
    sums_size = 1 + round_up(rules.value_size, _FEATURE_BYTES // shape.element.size)
    sizes = _Scratch(
        parts=(rules.key_size // BLOCK + 1) * shape.columns,
        scores=rules.keys + shape.columns,
        weights=rules.keys + shape.columns,
        words=random_words_size(rules.keys),
        sums=sum_levels(rules.keys) * sums_size,
    )
    offsets, scratch = lay_out(sizes, shape.element)
    heads = Batch.of(plan, [problem.query, problem.key, problem.value, problem.mask, *results])
    band = _CHECKS_PER_TASK if only_failed else 1
    plan.launch(
        _decode_attention(heads, rules, offsets, sums_size, band, only_failed, shape=shape),
        tasks=problem.heads * -(-rules.queries // band),
        cost=band if only_failed else 200 + rules.keys * (rules.key_size + rules.value_size) / 3,
        scratch=scratch,
    )
