"""Flash attention's forward pass: a task takes a strip of queries, with one query in each vector lane.

The whole matrix of scores never exists. A strip's scores are kept until their maximum is known, rather than rescaled
as in an online softmax, whose rounding would depend on where the tiles fall.
"""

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
from evenflame._kernels.attention.decode import decode_attention
from evenflame._kernels.attention.masks import MASKED, Reach, find_extents, readable_mask
from evenflame._kernels.attention.problem import (
    Attention,
    Rules,
    lay_out,
    multiply_features,
    random_words_size,
    scratch_buffers,
    usable_peak,
    vector_spans,
)
from evenflame._kernels.functions import exp_of_nonpositive
from evenflame._kernels.macrokernel import multiply_strip
from evenflame._kernels.matrices import Batch, Matrix, contiguous_matrices, with_dense_rows
from evenflame._kernels.microkernel import BLOCK, GROUP, Block, TileShape, ordered_blocks, sum_levels, tile_shape
from evenflame._kernels.packing import in_panels, pack_panel, unpack_panel

_FEWEST_QUERIES = 3
_QUERIES_WORTH_COPYING_KEYS = 256


class _Scratch(NamedTuple):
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

    def __init__(self, rules: Rules, buffers: _Scratch, extents: Matrix, top: Value, shape: TileShape) -> None:
        self.rules, self.buffers, self.top, self.shape = rules, buffers, top, shape
        self.count = minimum(shape.columns, rules.queries - top)
        self.reach = Reach.of(extents, top, self.count)
        self.keys = self.reach.stop - self.reach.first
        self.spans = vector_spans(shape)
        self.places = [Span(top + x.start, x.lanes, first_lanes(self.count - x.start, x.lanes)) for x in self.spans]
        origin = self.reach.first.to(I32)
        self.firsts, self.stops = ([extents.at(row).data[x] - origin for x in self.places] for row in range(2))

    def lines(self, buffer: Pointer) -> Matrix:
        return Matrix(buffer, self.shape.columns, 1)

    def transpose(self, rows: Matrix, length: Value, buffer: Pointer) -> None:
        pack_panel(rows.transposed, length, self.count, buffer, width=self.shape.columns, layout="by_column")

    def score(self, query: Matrix, key: Matrix, mask: Matrix | None) -> list[Value]:
        """Fill `scores`, and return each query's highest."""
        buffers, size = self.buffers, (self.keys, self.rules.key_size, self.count)
        self.transpose(query.at(self.top), self.rules.key_size, buffers.queries)
        multiply_features(
            key.at(self.reach.first), self.lines(buffers.queries), self.lines(buffers.scores), size, self.shape
        )
        if mask:
            self.transpose(mask.at(self.top, self.reach.first), self.keys, buffers.weights)
        peaks = [Variable(constant(MASKED, self.shape.element, span.lanes)) for span in self.spans]
        for line in loop(self.keys):
            for span, stop, peak in zip(self.spans, self.stops, peaks, strict=True):
                place = span + line * self.shape.columns
                entry = (buffers.weights[place], mask.data.element) if mask else (None, None)
                buffers.scores[place] = score = self.rules.score(buffers.scores[place], line.to(I32) < stop, *entry)
                peak.value = maximum(score, peak.value)
        return [usable_peak(peak.value) for peak in peaks]

    def draw_dropout(self, head: Value) -> None:
        rows = Matrix(self.buffers.weights, self.keys, 1)
        for query in loop(self.count):
            first = self.rules.weight_index(head, self.top + query, self.reach.first)
            self.rules.dropout.fill_kept(first, self.keys, self.buffers.words, rows.at(query).data)
        self.transpose(rows, self.keys, self.buffers.kept)

    def add_block(self, block: Block, peaks: list[Value], value: Matrix) -> None:
        """Queries whose first keys differ have their blocks at different lines, and weights of zero elsewhere."""
        buffers, width = self.buffers, self.shape.columns
        stop = minimum(self.reach.latest_first - self.reach.first + block.stop, self.keys)
        starts = [first + block.start.to(I32) for first in self.firsts]
        totals = [Variable(peak.like(0)) for peak in peaks]
        for line in loop(block.start, stop):
            for span, start, peak, total in zip(self.spans, starts, peaks, totals, strict=True):
                place, is_own = span + line * width, (line.to(I32) - start).bits_as(U32) < BLOCK
                weight = select(is_own, exp_of_nonpositive(buffers.scores[place] - peak), 0)
                total.value += weight
                kept = weight * buffers.kept[place] if self.rules.dropout else weight
                buffers.weights[span + (line - block.start) * width] = kept
        for span, total in zip(self.spans, totals, strict=True):
            buffers.sums[span] = select(block.opens_group, 0, buffers.sums[span]) + total.value
        multiply_strip(
            value.at(self.reach.first + block.start).transposed,
            self.lines(buffers.weights),
            self.lines(buffers.sums).at(1),
            (self.rules.value_size, stop - block.start, self.count),
            block.opens_group,
            shape=self.shape,
            left_in_panels=True,
        )

    def finish(self, peaks: list[Value], out: Matrix, statistics: Matrix) -> None:
        """A NaN may have come from a masked value times zero. A total of NaN asks for the query to be redone."""
        outputs = self.lines(self.buffers.sums).at(1)
        for span, place, peak in zip(self.spans, self.places, peaks, strict=True):
            total = Variable(self.buffers.sums[span])
            normalizer = self.rules.normalizer(total.value)
            for feature in loop(self.rules.value_size):
                line = outputs.at(feature).data
                line[span] = result = line[span] * normalizer
                total.value = select(is_nan(result), result, total.value)
            statistics.data[place], statistics.at(1).data[place] = peak, total.value
        unpack_panel(outputs, self.rules.value_size, self.count, constant(1, self.shape.element), out.at(self.top))


@kernel
def _flash_attention(heads: Batch, rules: Rules, offsets: _Scratch, strips: Value, *, shape: TileShape) -> None:
    buffers = scratch_buffers(offsets, shape.element)
    for task in tasks():
        head, index = split_index(task, strips)
        query, key, value, mask, extents, out, statistics = heads.member(head)
        strip = _Strip(rules, buffers, extents, index * shape.columns, shape)
        peaks = strip.score(query, key, mask)
        if rules.dropout:
            strip.draw_dropout(head)
        for block in ordered_blocks(strip.reach.longest, buffers.sums, (rules.value_size + 2) * shape.columns):
            strip.add_block(block, peaks, value)
        strip.finish(peaks, out, statistics)


def _plan_flash_attention(plan: Plan, problem: Attention, results: list[Buffer]) -> None:
    shape, rules = tile_shape(plan.target, problem.element), problem.rules
    prepare_keys = contiguous_matrices if rules.queries >= _QUERIES_WORTH_COPYING_KEYS else with_dense_rows
    key = prepare_keys(plan, problem.key, shape.element)
    value = in_panels(plan, problem.value, shape.element, shape.rows)
    for_each_key = (rules.keys + 1) * shape.columns
    sizes = _Scratch(
        queries=rules.key_size * shape.columns,
        scores=for_each_key,
        weights=for_each_key,
        kept=for_each_key if rules.dropout else 0,
        words=random_words_size(rules.keys),
        sums=sum_levels(rules.keys) * (rules.value_size + 2) * shape.columns,
    )
    offsets, scratch = lay_out(sizes, shape.element)
    heads = Batch.of(plan, [problem.query, key, value, problem.mask, *results])
    strips = -(-rules.queries // shape.columns)
    plan.launch(
        _flash_attention(heads, rules, offsets, strips, shape=shape),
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
        _plan_flash_attention(plan, problem, [extents, out, statistics])
    decode_attention(plan, problem, [extents, out, statistics], only_failed=in_strips)
