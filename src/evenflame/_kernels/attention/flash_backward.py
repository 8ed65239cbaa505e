"""Flash attention's backward pass: a task takes one head, and recomputes its weights one square of blocks at a time.

Each gradient is a product in the usual order, over all keys or over all queries. Vectors run across keys.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I32,
    Buffer,
    Plan,
    Span,
    Value,
    Variable,
    kernel,
    loop,
    maximum,
    minimum,
    repeat_while,
    round_up,
    select,
    spans,
    split_index,
    tasks,
    vector,
    when,
)
from evenflame._kernels.attention.masks import MASKED, Reach, extent_of, find_extents, readable_mask
from evenflame._kernels.attention.problem import (
    Attention,
    Rules,
    lay_out,
    multiply_features,
    random_words_size,
    reciprocal,
    scratch_buffers,
    vector_spans,
)
from evenflame._kernels.copy import copy
from evenflame._kernels.functions import exp_of_nonpositive
from evenflame._kernels.gemm import matmul
from evenflame._kernels.macrokernel import multiply_strip
from evenflame._kernels.matrices import Batch, Matrix, swapped, with_dense_rows
from evenflame._kernels.microkernel import BLOCK, Block, TileShape, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.packing import pack_panel, unpack_panel

_SQUARE_STRIDE = BLOCK + 16  # Not a power of two, so that a column spreads over the cache.
_ROWS_WITH_ONE_DEPTH = 12


class _Head(NamedTuple):
    query: Any
    key: Any
    value: Any
    mask: Any
    extents: Any
    statistics: Any
    grad: Any
    averages: Any
    """For each query, the gradient of its weights averaged by those weights: `dot(grad, out)`."""
    grad_query: Any
    grad_key: Any
    grad_value: Any
    grad_mask: Any


class _Scratch(NamedTuple):
    query_panels: Any
    grad_panels: Any
    inverse_totals: Any
    key_panels: Any
    value_panels: Any
    finite_keys: Any
    weights: Any
    weight_grads: Any
    """They are replaced by the gradients of the same strip of scores."""
    square: Any
    """The gradients of a square of scores. Before that, which of its weights dropout keeps."""
    words: Any
    query_sums: Any
    key_sums: Any
    """For each strip of keys, one line for each feature of the keys and then of the values."""


class _Padded(NamedTuple):
    """Sizes with room for what tiles write past an edge."""

    queries: Any
    key_columns: Any
    key_lines: Any
    all_lines: Any


def _finite_or_zero(x: Value) -> Value:
    return select(abs(x) < -MASKED, x, 0)


class _Gradients:
    """Writes the steps for one head."""

    def __init__(self, head: _Head, rules: Rules, buffers: _Scratch, padded: _Padded, shape: TileShape) -> None:
        self.head, self.rules, self.buffers, self.padded, self.shape = head, rules, buffers, padded, shape
        self.square = Matrix(buffers.square, _SQUARE_STRIDE, 1)
        self.query_sums = Matrix(buffers.query_sums, padded.key_columns, 1)

    def lines(self, buffer: Any) -> Matrix:
        return Matrix(buffer, self.shape.columns, 1)

    def prepare_queries(self) -> None:
        head, rules, buffers = self.head, self.rules, self.buffers
        sources = (head.query, rules.key_size, buffers.query_panels), (head.grad, rules.value_size, buffers.grad_panels)
        for source, size, buffer in sources:
            for feature in loop(0, size, self.shape.rows):
                part, panel = source.at(0, feature), buffer + feature * rules.queries
                pack_panel(part, rules.queries, size - feature, panel, width=self.shape.rows, layout="by_row")
        for span in spans(rules.queries, lanes=self.shape.lanes):
            buffers.inverse_totals[span] = reciprocal(head.statistics.at(1).data[span])
        # A strip's masked pairs are multiplied too, by zero, and which those are depends on the target. So only
        # finite numbers go in. A query that is not has spoilt its own weights, and a gradient is made to.
        for _, size, buffer in sources:
            panel_count = split_index(size + self.shape.rows - 1, self.shape.rows)[0]
            for span in spans(panel_count * self.shape.rows * rules.queries, lanes=self.shape.lanes):
                buffer[span] = _finite_or_zero(buffer[span])
        for query in loop(rules.queries):
            with when(~(abs(head.averages.data[query]) < -MASKED)):
                for feature in loop(rules.value_size):
                    with when(~(abs(head.grad.at(query).data[feature]) < -MASKED)):
                        buffers.inverse_totals[query] = math.nan

    def prepare_keys(self, keys: Block) -> None:
        head, rules, buffers, count = self.head, self.rules, self.buffers, keys.stop - keys.start
        sources = (head.key, rules.key_size, buffers.key_panels), (head.value, rules.value_size, buffers.value_panels)
        for source, size, buffer in sources:
            for column in loop(0, count, self.shape.columns):
                part, panel = source.at(keys.start + column).transposed, buffer + column * size
                pack_panel(part, size, count - column, panel, width=self.shape.columns, layout="by_column")
        # A masked key may hold anything. An unmasked one that is not finite has already spoilt its scores.
        for row in loop(count):
            for span in spans(rules.key_size, lanes=self.shape.lanes):
                features = head.key.at(keys.start + row).data[span]
                first = span.start & -self.shape.columns
                line = self.lines(buffers.finite_keys + first * BLOCK).at(row).data
                line[Span(span.start - first, span.lanes)] = _finite_or_zero(features)

    def draw_dropout(self, index: Value, queries: Block, keys: Block) -> None:
        for query in loop(queries.start, queries.stop):
            count = minimum(extent_of(self.head.extents, query)[1], keys.stop) - keys.start
            first, row = self.rules.weight_index(index, query, keys.start), self.square.at(query - queries.start)
            self.rules.dropout.fill_kept(first, count, self.buffers.words, row.data)

    def add_strip(self, queries: Block, keys: Block, column: Value) -> None:
        """Fill a strip of the square, and add to the gradients of its keys and values."""
        head, rules, buffers, shape = self.head, self.rules, self.buffers, self.shape
        first_key = keys.start + column
        count = minimum(keys.stop - first_key, shape.columns)
        top, bottom = self._queries_reaching(queries, first_key, first_key + count)
        for start, stop in (queries.start, top), (bottom, queries.stop):
            for query in loop(start, stop):
                self.square.at(query - queries.start, column).data[Span(0, shape.columns)] = 0

        weights, score_grads = self.lines(buffers.weights), self.square.at(top - queries.start, column)
        for rows, panels, size, out in [
            (head.query, buffers.key_panels, rules.key_size, weights),
            (head.grad, buffers.value_panels, rules.value_size, self.lines(buffers.weight_grads)),
        ]:
            multiply_features(rows.at(top), self.lines(panels + column * size), out, (bottom - top, size, count), shape)
        for row in loop(bottom - top):
            self._differentiate_softmax(top + row, row, first_key, score_grads.at(row))
        for panels, size, right, sums in zip(
            (buffers.query_panels, buffers.grad_panels),
            (rules.key_size, rules.value_size),
            (self.lines(buffers.weight_grads), weights),
            self._key_sums(column),
            strict=True,
        ):
            left = Matrix(panels, rules.queries, shape.rows).at(0, top)
            part = size, bottom - top, count
            multiply_strip(left, right, sums, part, queries.opens_group, shape=shape, left_in_panels=True)

    def _queries_reaching(self, queries: Block, first_key: Value, key_stop: Value) -> tuple[Value, Value]:
        def misses(query: Value) -> Value:
            first, stop = extent_of(self.head.extents, minimum(maximum(query, 0), queries.stop - 1))
            return (top.value < bottom.value) & ((stop <= first_key) | (first >= key_stop))

        top, bottom = Variable(queries.start), Variable(queries.stop)
        with repeat_while(lambda: misses(top.value)):
            top.value += 1
        with repeat_while(lambda: misses(bottom.value - 1)):
            bottom.value -= 1
        return top.value, bottom.value

    def _differentiate_softmax(self, query: Value, row: Value, first_key: Value, score_grads: Matrix) -> None:
        head, rules, buffers = self.head, self.rules, self.buffers
        peak, inverse, average = head.statistics.data[query], buffers.inverse_totals[query], head.averages.data[query]
        reached = (extent_of(head.extents, query)[1] - first_key).to(I32)
        for span in vector_spans(self.shape):
            place = span + row * self.shape.columns
            is_reached = vector(range(span.lanes), I32) + span.start < reached
            entry: tuple[Any, Any] = None, None
            if head.mask:
                entry = (
                    head.mask.at(query, first_key).data[Span(span.start, span.lanes, is_reached)],
                    head.mask.data.element,
                )
            score = rules.score(buffers.weights[place], is_reached, *entry)
            is_masked, weight = score == MASKED, exp_of_nonpositive(score - peak) * inverse
            used, weight_grad = weight, buffers.weight_grads[place]
            if rules.dropout:
                factor = score_grads.data[span] * rules.dropout.rescaling(weight.element)
                used, weight_grad = weight * factor, weight_grad * factor
            buffers.weights[place] = select(is_masked, 0, used)
            score_grads.data[span] = buffers.weight_grads[place] = select(
                is_masked, 0, weight * (weight_grad - average)
            )

    def _key_sums(self, column: Value) -> tuple[Matrix, Matrix]:
        sums = self.lines(self.buffers.key_sums + column * self.padded.all_lines)
        return sums, sums.at(self.padded.key_lines)

    def add_to_queries(self, queries: Block, keys: Block) -> None:
        for top in loop(queries.start, queries.stop, _ROWS_WITH_ONE_DEPTH):
            rows = minimum(queries.stop - top, _ROWS_WITH_ONE_DEPTH)
            depth = minimum(Reach.of(self.head.extents, top, rows).stop, keys.stop) - keys.start
            for column in loop(0, self.rules.key_size, self.shape.columns):
                multiply_strip(
                    self.square.at(top - queries.start),
                    self.lines(self.buffers.finite_keys + column * BLOCK),
                    self.query_sums.at(top, column),
                    (rows, depth, self.rules.key_size - column),
                    keys.opens_group,
                    shape=self.shape,
                    left_in_panels=False,
                )

    def store_mask_grads(self, queries: Block, keys: Block) -> None:
        for query in loop(queries.start, queries.stop):
            for span in spans(keys.stop - keys.start, lanes=self.shape.lanes):
                self.head.grad_mask.at(query, keys.start).data[span] = self.square.at(query - queries.start).data[span]

    def store_key_grads(self, keys: Block) -> None:
        head, rules = self.head, self.rules
        scale = rules.scale.to(self.shape.element)
        for first in loop(keys.start, keys.stop, self.shape.columns):
            count = minimum(keys.stop - first, self.shape.columns)
            key_sums, value_sums = self._key_sums(first - keys.start)
            unpack_panel(key_sums, rules.key_size, count, scale, head.grad_key.at(first))
            unpack_panel(value_sums, rules.value_size, count, scale.like(1), head.grad_value.at(first))

    def store_query_grads(self) -> None:
        scale = self.rules.scale.to(self.shape.element)
        for query in loop(self.rules.queries):
            for span in spans(self.rules.key_size, lanes=self.shape.lanes):
                self.head.grad_query.at(query).data[span] = self.query_sums.at(query).data[span] * scale


@kernel
def _flash_attention_backward(
    heads: Batch, rules: Rules, offsets: _Scratch, padded: _Padded, *, shape: TileShape
) -> None:
    buffers = scratch_buffers(offsets, shape.element)
    for index in tasks():
        head = _Head(*heads.member(index))
        gradients = _Gradients(head, rules, buffers, padded, shape)
        gradients.prepare_queries()
        for keys in ordered_blocks(rules.keys, buffers.query_sums, padded.queries * padded.key_columns):
            gradients.prepare_keys(keys)
            for queries in ordered_blocks(rules.queries, buffers.key_sums, BLOCK * padded.all_lines):
                if rules.dropout:
                    gradients.draw_dropout(index, queries, keys)
                for column in loop(0, keys.stop - keys.start, shape.columns):
                    gradients.add_strip(queries, keys, column)
                gradients.add_to_queries(queries, keys)
                if head.grad_mask:
                    gradients.store_mask_grads(queries, keys)
            gradients.store_key_grads(keys)
        gradients.store_query_grads()


def _scratch_sizes(rules: Rules, padded: _Padded, shape: TileShape) -> _Scratch:
    return _Scratch(
        query_panels=round_up(rules.key_size, shape.rows) * rules.queries,
        grad_panels=round_up(rules.value_size, shape.rows) * rules.queries,
        inverse_totals=rules.queries,
        key_panels=BLOCK * rules.key_size,
        value_panels=BLOCK * rules.value_size,
        finite_keys=BLOCK * round_up(rules.key_size, shape.columns),
        weights=BLOCK * shape.columns,
        weight_grads=BLOCK * shape.columns,
        square=BLOCK * _SQUARE_STRIDE,
        words=random_words_size(BLOCK),
        query_sums=sum_levels(rules.keys) * padded.queries * padded.key_columns,
        key_sums=sum_levels(rules.queries) * BLOCK * padded.all_lines,
    )


def _row_dots(plan: Plan, left: Buffer, right: Buffer) -> Buffer:
    """One row for each matrix."""

    def as_batch(x: Buffer) -> Buffer:
        return x.strided((*x.shape[:-1], 1, x.shape[-1]), (*x.strides[:-1], 0, x.strides[-1]))

    dots = plan.temporary(left.element.computed, (*left.shape[:-1], 1, 1))
    matmul(plan, as_batch(left), swapped(as_batch(right)), dots)
    return dots.reshape(*left.shape[:-2], 1, left.shape[-2])


def attention_backward(
    plan: Plan, problem: Attention, out: Buffer, statistics: Buffer, grad: Buffer, results: list[Buffer | None]
) -> None:
    """Plan the gradients of the query, key, value and, unless its result is None, the mask. All need dense rows."""
    shape, rules = tile_shape(plan.target, problem.element), problem.rules
    if not rules.queries:
        for result in filter(None, results):
            copy(plan, 0.0, result)
        return
    sources = problem.query, problem.key, problem.value, grad
    query, key, value, grad = (with_dense_rows(plan, x, shape.element) for x in sources)
    mask = readable_mask(plan, problem.mask)
    extents = find_extents(plan, mask, problem.is_causal, (*query.shape[:-1], rules.keys))
    averages = _row_dots(plan, grad, out)
    heads = Batch.of(plan, [query, key, value, mask, extents, statistics, grad, averages, *results])

    key_lines = round_up(rules.key_size, 2)
    key_columns = round_up(rules.key_size, shape.lanes)
    padded = _Padded(round_up(rules.queries, 2), key_columns, key_lines, key_lines + round_up(rules.value_size, 2))
    offsets, scratch = lay_out(_scratch_sizes(rules, padded, shape), shape.element)
    plan.launch(
        _flash_attention_backward(heads, rules, offsets, padded, shape=shape),
        tasks=problem.heads,
        cost=2000 + rules.queries * rules.keys * (rules.key_size + rules.value_size) / 6,
        scratch=scratch,
    )
