"""Attention for a strip of queries at a time, with one query in each vector lane."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I32,
    U32,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    constant,
    first_lanes,
    is_nan,
    kernel,
    loop,
    maximum,
    minimum,
    select,
    split_index,
    tasks,
)
from evenflame._kernels.attention.masks import MASKED, Reach, find_extents, readable_mask
from evenflame._kernels.attention.problem import (
    Attention,
    Rules,
    lay_out,
    multiply_features,
    rooms_at,
    usable_peak,
    vector_spans,
    words_room,
)
from evenflame._kernels.attention.single import attend_singly
from evenflame._kernels.functions import exp_of_nonpositive
from evenflame._kernels.matrices import Batch, Matrix, contiguous_matrices, with_dense_rows
from evenflame._kernels.panels import in_panels, pack_panel, unpack_panel
from evenflame._kernels.product import BLOCK, GROUP, Block, TileShape, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.tiles import multiply_strip

_FEWEST_QUERIES = 3
_QUERIES_WORTH_COPYING_KEYS = 256


class _Rooms(NamedTuple):
    """A thread's scratch. All but `words` have lines of one element for each query of the strip."""

    queries: Any
    scores: Any
    weights: Any
    """Before it holds a block's weights, the mask or dropout passes through here."""
    kept: Any
    words: Any
    sums: Any
    """The sum of the weights, then one line for each feature of the output."""


class _Strip:
    """Writes the steps for queries `top` onwards of one head. Lines count from the key `reach.first`."""

    def __init__(self, rules: Rules, rooms: _Rooms, extents: Matrix, top: Value, shape: TileShape) -> None:
        self.rules, self.rooms, self.top, self.shape = rules, rooms, top, shape
        self.count = minimum(shape.columns, rules.queries - top)
        self.reach = Reach.of(extents, top, self.count)
        self.keys = self.reach.stop - self.reach.first
        self.spans = vector_spans(shape)
        self.places = [Span(top + x.start, x.lanes, first_lanes(self.count - x.start, x.lanes)) for x in self.spans]
        origin = self.reach.first.to(I32)
        self.firsts, self.stops = ([extents.at(row).data[x] - origin for x in self.places] for row in range(2))

    def lines(self, room: Pointer) -> Matrix:
        return Matrix(room, self.shape.columns, 1)

    def transpose(self, rows: Matrix, length: Value, room: Pointer) -> None:
        pack_panel(rows.transposed, length, self.count, room, width=self.shape.columns, layout="by_column")

    def score(self, query: Matrix, key: Matrix, mask: Matrix | None) -> list[Value]:
        """Fill `scores`, and return each query's highest."""
        rooms, size = self.rooms, (self.keys, self.rules.key_size, self.count)
        self.transpose(query.at(self.top), self.rules.key_size, rooms.queries)
        multiply_features(
            key.at(self.reach.first), self.lines(rooms.queries), self.lines(rooms.scores), size, self.shape
        )
        if mask:
            self.transpose(mask.at(self.top, self.reach.first), self.keys, rooms.weights)
        peaks = [Variable(constant(MASKED, self.shape.element, span.lanes)) for span in self.spans]
        for line in loop(self.keys):
            for span, stop, peak in zip(self.spans, self.stops, peaks, strict=True):
                place = span + line * self.shape.columns
                entry = (rooms.weights[place], mask.data.element) if mask else (None, None)
                rooms.scores[place] = score = self.rules.score(rooms.scores[place], line.to(I32) < stop, *entry)
                peak.value = maximum(score, peak.value)
        return [usable_peak(peak.value) for peak in peaks]

    def draw_dropout(self, head: Value) -> None:
        rows = Matrix(self.rooms.weights, self.keys, 1)
        for query in loop(self.count):
            first = self.rules.weight_index(head, self.top + query, self.reach.first)
            self.rules.dropout.fill_kept(first, self.keys, self.rooms.words, rows.at(query).data)
        self.transpose(rows, self.keys, self.rooms.kept)

    def add_block(self, block: Block, peaks: list[Value], value: Matrix) -> None:
        """Queries whose first keys differ have their blocks at different lines, and weights of zero elsewhere."""
        rooms, width = self.rooms, self.shape.columns
        stop = minimum(self.reach.latest_first - self.reach.first + block.stop, self.keys)
        starts = [first + block.start.to(I32) for first in self.firsts]
        totals = [Variable(peak.like(0)) for peak in peaks]
        for line in loop(block.start, stop):
            for span, start, peak, total in zip(self.spans, starts, peaks, totals, strict=True):
                place, is_own = span + line * width, (line.to(I32) - start).bits_as(U32) < BLOCK
                weight = select(is_own, exp_of_nonpositive(rooms.scores[place] - peak), 0)
                total.value += weight
                kept = weight * rooms.kept[place] if self.rules.dropout else weight
                rooms.weights[span + (line - block.start) * width] = kept
        for span, total in zip(self.spans, totals, strict=True):
            rooms.sums[span] = select(block.opens_group, 0, rooms.sums[span]) + total.value
        multiply_strip(
            value.at(self.reach.first + block.start).transposed,
            self.lines(rooms.weights),
            self.lines(rooms.sums).at(1),
            (self.rules.value_size, stop - block.start, self.count),
            block.opens_group,
            shape=self.shape,
            left_in_panels=True,
        )

    def finish(self, peaks: list[Value], out: Matrix, statistics: Matrix) -> None:
        """A NaN may have come from a masked value times zero. A total of NaN asks for the query to be redone."""
        outputs = self.lines(self.rooms.sums).at(1)
        for span, place, peak in zip(self.spans, self.places, peaks, strict=True):
            total = Variable(self.rooms.sums[span])
            normalizer = self.rules.normalizer(total.value)
            for feature in loop(self.rules.value_size):
                line = outputs.at(feature).data
                line[span] = result = line[span] * normalizer
                total.value = select(is_nan(result), result, total.value)
            statistics.data[place], statistics.at(1).data[place] = peak, total.value
        unpack_panel(outputs, self.rules.value_size, self.count, constant(1, self.shape.element), out.at(self.top))


@kernel
def _attend_in_strips(heads: Batch, rules: Rules, offsets: _Rooms, strips: Value, *, shape: TileShape) -> None:
    rooms = rooms_at(offsets, shape.element)
    for task in tasks():
        head, index = split_index(task, strips)
        query, key, value, mask, extents, out, statistics = heads.member(head)
        strip = _Strip(rules, rooms, extents, index * shape.columns, shape)
        peaks = strip.score(query, key, mask)
        if rules.dropout:
            strip.draw_dropout(head)
        for block in ordered_blocks(strip.reach.longest, rooms.sums, (rules.value_size + 2) * shape.columns):
            strip.add_block(block, peaks, value)
        strip.finish(peaks, out, statistics)


def _plan_strips(plan: Plan, problem: Attention, results: list[Buffer]) -> None:
    shape, rules = tile_shape(plan.target, problem.element), problem.rules
    prepare_keys = contiguous_matrices if rules.queries >= _QUERIES_WORTH_COPYING_KEYS else with_dense_rows
    key = prepare_keys(plan, problem.key, shape.element)
    value = in_panels(plan, problem.value, shape.element, shape.rows)
    for_each_key = (rules.keys + 1) * shape.columns
    sizes = _Rooms(
        queries=rules.key_size * shape.columns,
        scores=for_each_key,
        weights=for_each_key,
        kept=for_each_key if rules.dropout else 0,
        words=words_room(rules.keys),
        sums=sum_levels(rules.keys) * (rules.value_size + 2) * shape.columns,
    )
    offsets, scratch = lay_out(sizes, shape.element)
    heads = Batch.of(plan, [problem.query, key, value, problem.mask, *results])
    strips = -(-rules.queries // shape.columns)
    plan.launch(
        _attend_in_strips(heads, rules, offsets, strips, shape=shape),
        tasks=problem.heads * strips,
        cost=500 + rules.keys * (rules.key_size + rules.value_size + 20),
        scratch=scratch,
    )


def attention(plan: Plan, problem: Attention, out: Buffer, statistics: Buffer) -> None:
    """Plan the forward pass. `statistics` gets two rows for each head: the highest scores and the sums of weights.

    The rows of both results must be dense.
    """
    if not statistics.numel:
        return
    query, key, value = (with_dense_rows(plan, x) for x in (problem.query, problem.key, problem.value))
    problem = replace(problem, query=query, key=key, value=value, mask=readable_mask(plan, problem.mask))
    extents = find_extents(plan, problem.mask, problem.is_causal, (*query.shape[:-1], key.shape[-2]))
    in_strips = query.shape[-2] >= _FEWEST_QUERIES and query.shape[-1] <= GROUP
    if in_strips:
        _plan_strips(plan, problem, [extents, out, statistics])
    attend_singly(plan, problem, [extents, out, statistics], only_failed=in_strips)
