"""Attention for decoding: one query at a time, with the same arithmetic as `flash`. It never uses a masked value.

Heads that share their keys and values (grouped-query attention) go through them together, as the rows of one tile.
If that leaves too few tiles for the threads, they share the keys of each. Any query for which `flash` found a NaN
is computed again here.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    any_lane,
    as_value,
    branches,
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
    target,
    tasks,
    when,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._codegen.threads import get_num_threads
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
from evenflame._kernels.gemm.by_column import multiply_columns
from evenflame._kernels.gemm.gemv import transposing_shape
from evenflame._kernels.matrices import Batch, Matrix
from evenflame._kernels.microkernel import BLOCK, Block, TileShape, join_parts, ordered_blocks, sum_levels
from evenflame._kernels.packing import column_pointers

_FEATURE_BYTES = 256  # Enough features at once to hide the latency of their chains.
_CHECKS_PER_TASK = 256
_MOST_HEADS_AT_ONCE = 4
_FEWEST_KEYS_TO_SPLIT = 2 * BLOCK
_KEYS_AHEAD = 32
_VALUES_AHEAD = 64


class _Scratch(NamedTuple):
    """All but `words` have a row for each head of the tile."""

    queries: Any
    """Transposed, so that the heads lie side by side."""
    products: Any
    scores: Any
    weights: Any
    words: Any
    sums: Any
    """The sum of the weights, then the output."""


class _Sizes(NamedTuple):
    scores: Any
    sums: Any
    """These two are the lengths of rows in the scratch."""
    group: Any
    """How many consecutive heads share their keys, values and mask."""
    query_stride: Any
    """From one head of a group to the next."""
    band: Any
    """How many queries a task takes."""


class _Row(NamedTuple):
    """One head's part of the scratch."""

    scores: Pointer
    weights: Pointer
    sums: Pointer


def _prefetch_rows(rows: Matrix, count: int, length: Value) -> None:
    for row in loop(count):
        for start in loop(0, length, LINE_BYTES // rows.data.element.size):
            rows.at(row, start).data.prefetch()


def _score(
    rules: Rules,
    buffers: _Scratch,
    rows: Sequence[_Row],
    operands: tuple[Matrix, Matrix, Matrix, Matrix | None],
    counts: tuple[Value, Value],
    shape: TileShape,
) -> list[Value]:
    """Fill the rows' scores, and return the highest of each. `counts` are those of the heads and of the keys."""
    (query, key, value, mask), (heads, keys) = operands, counts
    width = shape.columns
    _prefetch_rows(key, _KEYS_AHEAD, rules.key_size)
    for at, start in enumerate(column_pointers(query.transposed, 0, shape.rows, heads)):
        for feature in loop(rules.key_size):
            buffers.queries[feature * shape.rows + at] = start[feature]
    peaks = [Variable(constant(MASKED, shape.element, width)) for _ in rows]
    for first in loop(0, keys, width):
        count = minimum(keys - first, width)
        with when(first < _VALUES_AHEAD):
            _prefetch_rows(value.at(first), width, rules.value_size)
        # The microkernel prefetches across the keys. Memory is faster when read in order, so that comes first.
        _prefetch_rows(key.at(first + _KEYS_AHEAD), width, rules.key_size)
        columns, distance = column_pointers(key.at(first).transposed, 0, width, count), width * key.row_stride
        multiply_columns(buffers.queries, columns, (shape.rows, rules.key_size), buffers.products, distance, shape)
        is_reached = first_lanes(count, width)
        entry = (mask.data[Span(first, width, is_reached)], mask.data.element) if mask else (None, None)
        for at, (row, peak) in enumerate(zip(rows, peaks, strict=True)):
            score = rules.score(buffers.products[Span(at * width, width)], is_reached, *entry)
            row.scores[Span(first, width)] = score
            peak.value = maximum(score, peak.value)
    return [_highest_lane(peak.value) for peak in peaks]


def _highest_lane(values: Value) -> Value:
    highest = values.lane(0)
    for lane in range(1, values.lanes):
        highest = maximum(values.lane(lane), highest)
    return highest


def _add_weights(rules: Rules, rows: Sequence[_Row], block: Block, peaks: Sequence[Value], width: int) -> Value:
    """Return whether the block has a masked key. With dropout, the weights arrive holding what is kept."""
    totals, has_masked = [Variable(peak.like(0)) for peak in peaks], Variable(False)
    for first in loop(block.start, block.stop, width):
        span, is_reached = Span(first, width), first_lanes(block.stop - first, width)
        for row, peak, total in zip(rows, peaks, totals, strict=True):
            has_masked.value |= any_lane(is_reached & (row.scores[span] == MASKED))
            weights = exp_of_nonpositive(row.scores[span] - peak)
            for lane in range(width):
                total.value += weights.lane(lane)
            row.weights[span] = weights * row.weights[span] if rules.dropout else weights
    for row, total in zip(rows, totals, strict=True):
        row.sums[0] = select(block.opens_group, 0, row.sums[0]) + total.value
    return has_masked.value


def _add_values(
    rules: Rules, rows: Sequence[_Row], block: Block, value: Matrix, element: Scalar, has_masked: Value
) -> None:
    # As many features at once as leave a quarter of the registers free.
    vectors = 1 << (target().registers * 3 // 4 // len(rows)).bit_length() - 1
    lanes = min(_FEATURE_BYTES, vectors * target().vector_bytes) // element.size
    for span in spans(rules.value_size, lanes=lanes):
        chains = [Variable(constant(0, element, span.lanes)) for _ in rows]
        # Looking for masked keys costs as much as the arithmetic. The rare masked span always looks, to save code.
        for looks in branches(has_masked) if span.mask is None else [True]:
            for key in loop(block.start, block.stop):
                for start in range(0, span.lanes, LINE_BYTES // value.data.element.size):
                    value.at(key + _VALUES_AHEAD, span.start + start).data.prefetch()
                features = value.at(key).data[span]
                for row, chain in zip(rows, chains, strict=True):
                    with when(row.scores[key] != MASKED) if looks else contextlib.nullcontext():
                        chain.value = fma(row.weights[key], features, chain.value)
        whole = Span(1 + span.start, span.lanes)
        for row, chain in zip(rows, chains, strict=True):
            row.sums[whole] = select(block.opens_group, 0, row.sums[whole]) + chain.value


def _attend(
    rules: Rules,
    buffers: _Scratch,
    sizes: _Sizes,
    batch: Batch,
    heads: tuple[Value, Value],
    index: Value,
    shape: TileShape,
) -> None:
    """Query `index` of a run of heads, which is given by its first and its length. Spare rows repeat the last head."""
    head, count = heads
    query, key, value, mask, extents, _, _ = batch.member(head)
    first, stop = extent_of(extents, index)
    rows = [
        _Row(buffers.scores + at * sizes.scores, buffers.weights + at * sizes.scores, buffers.sums + at * sizes.sums)
        for at in range(shape.rows)
    ]
    queries = query.at(index)._replace(row_stride=sizes.query_stride)
    operands = queries, key.at(first), value.at(first), mask and mask.at(index, first)
    peaks = [*map(usable_peak, _score(rules, buffers, rows, operands, (count, stop - first), shape))]
    if rules.dropout:
        rules.dropout.fill_kept(rules.weight_index(head, index, first), stop - first, buffers.words, buffers.weights)
    for block in ordered_blocks(stop - first, buffers.sums, shape.rows * sizes.sums):
        has_masked = _add_weights(rules, rows, block, peaks, shape.columns)
        _add_values(rules, rows, block, value.at(first), shape.element, has_masked)
    _finish(rules, rows, peaks, batch, heads, index, shape)


def _finish(
    rules: Rules,
    rows: Sequence[_Row],
    peaks: Sequence[Value],
    batch: Batch,
    heads: tuple[Value, Value],
    index: Value | int,
    shape: TileShape,
) -> None:
    head, count = heads
    for at, (row, peak) in enumerate(zip(rows, peaks, strict=True)):
        *_, out, statistics = batch.member(head + minimum(count - 1, at))
        normalizer = rules.normalizer(row.sums[0])
        for span in spans(rules.value_size, lanes=shape.lanes):
            out.at(index).data[span] = row.sums[span + 1] * normalizer
        statistics.data[index], statistics.at(1).data[index] = peak, row.sums[0]


def _heads_of(tile: Value, sizes: _Sizes, shape: TileShape) -> tuple[Value, Value]:
    """A tile's first head, and how many it has."""
    group, turn = split_index(tile, split_index(sizes.group + (shape.rows - 1), shape.rows)[0])
    return group * sizes.group + turn * shape.rows, minimum(sizes.group - turn * shape.rows, shape.rows)


@kernel
def _decode_attention(
    batch: Batch, rules: Rules, offsets: _Scratch, sizes: _Sizes, only_failed: Value, *, shape: TileShape
) -> None:
    buffers = scratch_buffers(offsets, shape.element)
    for task in tasks():
        tile, position = split_index(task, split_index(rules.queries + sizes.band - 1, sizes.band)[0])
        head, count = _heads_of(tile, sizes, shape)
        totals = batch.member(head)[-1].at(1).data
        for index in loop(position * sizes.band, minimum((position + 1) * sizes.band, rules.queries)):
            with when((only_failed == 0) | is_nan(totals[index])):
                _attend(rules, buffers, sizes, batch, (head, count), index, shape)


class _Shared(NamedTuple):
    """What the rounds of `_split_attention` hand on, each as `[tile, block, head of the tile, ...]`."""

    scores: Any
    peaks: Any
    sums: Any


@kernel
def _split_attention(
    batch: Batch,
    rules: Rules,
    offsets: _Scratch,
    sizes: _Sizes,
    shared: _Shared,
    counts: tuple[Value, Value],
    *,
    shape: TileShape,
) -> None:
    """One query, whose keys the threads share. They are cut into blocks, where the sums restart anyway.

    A task takes one block of one tile. The three rounds find the scores, sum each block, and join those sums.
    """
    buffers, (tiles, blocks), size = scratch_buffers(offsets, shape.element), counts, shape.rows * sizes.sums
    for task in tasks():
        number, place = split_index(task, tiles * blocks)
        tile, block = split_index(place, blocks)
        heads = _heads_of(tile, sizes, shape)
        query, key, value, mask, extents, _, _ = batch.member(heads[0])
        first, stop = extent_of(extents, as_value(0))
        start = first + block * BLOCK
        keys = minimum(stop - start, BLOCK)
        slots = [place * shape.rows + at for at in range(shape.rows)]
        rows = [
            _Row(shared.scores + x * BLOCK, buffers.weights + at * BLOCK, shared.sums + x * sizes.sums)
            for at, x in enumerate(slots)
        ]
        # With every key masked, the first block is empty and gives sums of zero.
        with when((keys > 0) | (block == 0)):
            with when(number == 0):
                queries = query._replace(row_stride=sizes.query_stride)
                operands = queries, key.at(start), value.at(start), mask and mask.at(0, start)
                for slot, peak in zip(
                    slots, _score(rules, buffers, rows, operands, (heads[1], keys), shape), strict=True
                ):
                    shared.peaks[slot] = peak
            with when(number != 0):
                peaks = _highest_of_blocks(shared.peaks + tile * blocks * shape.rows, stop - first, shape)
                with when(number == 1):
                    whole = Block(as_value(0), keys, as_value(True))
                    has_masked = _add_weights(rules, rows, whole, peaks, shape.columns)
                    _add_values(rules, rows, whole, value.at(start), shape.element, has_masked)
                with when((number == 2) & (block == 0)):
                    join_parts(rows[0].sums, size, stop - first, buffers.sums, size, BLOCK)
                    totals = [row._replace(sums=buffers.sums + at * sizes.sums) for at, row in enumerate(rows)]
                    _finish(rules, totals, peaks, batch, heads, 0, shape)


def _highest_of_blocks(peaks: Pointer, keys: Value, shape: TileShape) -> list[Value]:
    highest = [Variable(constant(MASKED, shape.element)) for _ in range(shape.rows)]
    for block in loop(split_index(keys + (BLOCK - 1), BLOCK)[0]):
        for at, peak in enumerate(highest):
            peak.value = maximum(peaks[block * shape.rows + at], peak.value)
    return [usable_peak(peak.value) for peak in highest]


def _suits_splitting(problem: Attention, tiles: int) -> bool:
    """Whether there are many keys, and so few tiles that some threads would wait for the others."""
    rules, threads = problem.rules, get_num_threads()
    is_uneven = threads > 1 and tiles < 4 * threads and tiles % threads != 0
    return not problem.dropout and rules.queries == 1 and is_uneven and rules.keys >= _FEWEST_KEYS_TO_SPLIT


def _group_size(problem: Attention) -> int:
    shared = [x for x in (problem.key, problem.value, problem.mask) if x]
    if problem.dropout or problem.query.ndim < 3 or any(x.strides[-3] for x in shared):
        return 1
    return problem.query.shape[-3]


def decode_attention(plan: Plan, problem: Attention, results: list[Buffer], only_failed: bool) -> None:
    """`results` are the extents, the output and the statistics."""
    group = 1 if only_failed else _group_size(problem)
    groups = problem.heads // group
    tiles = -(-group // _MOST_HEADS_AT_ONCE)
    splits = not only_failed and _suits_splitting(problem, groups * tiles)
    tiles = tiles if splits else min(max(tiles, get_num_threads() // groups), group)
    rows = -(-group // tiles)
    shape, rules = transposing_shape(problem.element, rows), problem.rules
    sizes = _Sizes(
        scores=round_up(rules.keys + 1, shape.columns),
        sums=1 + round_up(rules.value_size, _FEATURE_BYTES // shape.element.size),
        group=group,
        query_stride=problem.query.strides[-3] if group > 1 else 0,
        band=_CHECKS_PER_TASK if only_failed else 1,
    )
    lengths = _Scratch(
        queries=rules.key_size * rows,
        products=sum_levels(rules.key_size) * rows * shape.columns,
        scores=rows * sizes.scores,
        weights=rows * sizes.scores + shape.columns,
        words=random_words_size(rules.keys),
        sums=sum_levels(rules.keys) * rows * sizes.sums,
    )
    offsets, scratch = lay_out(lengths, shape.element)
    batch = Batch.of(plan, [problem.query, problem.key, problem.value, problem.mask, *results])
    all_tiles, key_cost = groups * -(-group // rows), (rules.key_size + rules.value_size) * (2 + rows) / 9
    if splits:
        blocks = -(-rules.keys // BLOCK)
        shared = _Shared(*(plan.temporary(shape.element, (all_tiles, blocks, rows, x)) for x in (BLOCK, 1, sizes.sums)))
        call = _split_attention(batch, rules, offsets, sizes, shared, (all_tiles, blocks), shape=shape)
        plan.launch(call, tasks=all_tiles * blocks, cost=BLOCK * key_cost / 2, scratch=scratch, rounds=3)
        return
    plan.launch(
        _decode_attention(batch, rules, offsets, sizes, only_failed, shape=shape),
        tasks=all_tiles * -(-rules.queries // sizes.band),
        cost=sizes.band if only_failed else 200 + rules.keys * key_cost,
        scratch=scratch,
    )
