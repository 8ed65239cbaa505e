"""Reductions over any dimensions of strided buffers. Outputs keep each reduced dimension, with size 1.

Adjacent reduced dimensions count as one line, in row-major order. Where kept dimensions lie between,
the last run of reduced ones goes first. `lines.walks` gives the order within a line.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._codegen.builder import Buffer, Number, Plan, Scalar, Span, Value
from evenflame._codegen.symbolic import is_symbolic, typical
from evenflame._kernels.elementwise import Formula
from evenflame._kernels.iteration import merged_dims
from evenflame._kernels.lines import BLOCK, GREATEST, LEAST, SUM, Fold, Line, Track, map_lines
from evenflame._kernels.lines.launch import with_even_lines
from evenflame._kernels.lines.walks import join_as_tree

_FEWEST_ROWS_ACROSS = 8
_PIECES_PER_LINE = 64
_ELEMENTS_PER_PIECE = 1 << 14

Input = Buffer | Number | float


def sum_over(plan: Plan, x: Buffer, out: Buffer, dims: Sequence[int]) -> None:
    """Plan `out = x.sum(dims, keepdim=True)`, computed in the type of `out`."""
    reduce(plan, SUM, [out], [x], dims)


def reduce(
    plan: Plan,
    fold: Fold,
    outputs: Sequence[Buffer],
    inputs: Sequence[Input],
    dims: Sequence[int],
    terms: Formula | None = None,
    *,
    cost: float = 1,
) -> None:
    """Plan each output as the fold, in its own computed type, of one of `terms(*inputs)` over `dims`.

    The inputs broadcast to the first, and are themselves the terms unless a formula is given.
    """
    if fold in (LEAST, GREATEST) or not outputs[0].element.is_float:
        inputs = _in_memory_order(inputs, dims)
    *earlier, last = adjacent_runs(dims)
    for run in earlier:
        shape = [1 if dim in run else size for dim, size in enumerate(_leader(inputs).shape)]
        partials = [temporary_like(plan, _leader(inputs), out.element.computed, shape) for out in outputs]
        _reduce_run(plan, fold, partials, inputs, run, terms, cost)
        inputs, terms, cost = partials, None, 1
    _reduce_run(plan, fold, outputs, inputs, last, terms, cost)


def _in_memory_order(inputs: Sequence[Input], dims: Sequence[int]) -> Sequence[Input]:
    """Reorder the reduced dimensions as they lie in memory, for a fold whose result is the same in any order."""
    leader = _leader(inputs)
    by_stride = iter(sorted(sorted(dims), key=lambda dim: -typical(leader.strides[dim])))
    order = [next(by_stride) if dim in dims else dim for dim in range(leader.ndim)]
    if order == sorted(order):
        return inputs
    return [x.expand(leader.shape).permute(*order) if isinstance(x, Buffer) else x for x in inputs]


def temporary_like(plan: Plan, model: Buffer, element: Scalar, shape: Sequence[int]) -> Buffer:
    """A temporary whose dimensions lie in memory in the same order as those of `model`."""
    order = sorted(range(model.ndim), key=lambda dim: -abs(model.strides[dim]))
    return plan.temporary(element, [shape[dim] for dim in order]).permute(*map(order.index, range(model.ndim)))


def _leader(inputs: Sequence[Input]) -> Buffer:
    assert isinstance(inputs[0], Buffer)
    return inputs[0]


def adjacent_runs(dims: Sequence[int]) -> list[list[int]]:
    """The runs of adjacent dimensions, last first."""
    runs: list[list[int]] = []
    for dim in sorted(dims):
        if runs and runs[-1][-1] == dim - 1:
            runs[-1].append(dim)
        else:
            runs.append([dim])
    return runs[::-1] or [[]]


def _fold_terms(line: Line, *operands: Track | Value, fold: Fold, terms: Formula | None, count: int) -> None:
    def terms_at(at: Span) -> Sequence[Value]:
        for x in operands[count:]:
            if isinstance(x, Track):
                x.prefetch_ahead(at)
        values = [x[at] if isinstance(x, Track) else x for x in operands[count:]]
        results = values if terms is None else terms(*values)
        return [results] if isinstance(results, Value) else results

    for out, total in zip(operands, line.folds(fold, terms_at, count), strict=False):
        assert isinstance(out, Track)
        out.set(total)


def _join_pieces(line: Line, out: Track, pieces: Track, *, fold: Fold) -> None:
    empty = line.uniform(fold.identity(line.element), line.element)
    out.set(*join_as_tree(fold, lambda number: [pieces[Span(number, 1)]], line.length, [empty]))


def _reduce_run(
    plan: Plan,
    fold: Fold,
    outputs: Sequence[Buffer],
    inputs: Sequence[Input],
    run: Sequence[int],
    terms: Formula | None,
    cost: float,
) -> None:
    shape, element = _leader(inputs).shape, outputs[0].element.computed

    def fold_into(results: Sequence[Buffer], sources: Sequence[Input], dims: Sequence[int]) -> None:
        fixed = {"fold": fold, "terms": terms, "count": len(results)}
        map_lines(plan, _fold_terms, results, sources, dims, element=element, in_order=False, cost=cost, **fixed)

    def join(partials: Sequence[Buffer]) -> None:
        for out, partial in zip(outputs, partials, strict=True):
            map_lines(plan, _join_pieces, [_as_lines(out, out.shape, run)], [partial], [0], in_order=True, fold=fold)

    if (blocks := _as_transposed_blocks(inputs, run)) is not None:
        rows, per_row, _, *kept = _leader(blocks).shape
        partials = [plan.temporary(element, (rows, per_row, 1, *kept)) for _ in outputs]
        fold_into(partials, blocks, [2])
        join([partial.reshape(rows * per_row, *kept) for partial in partials])
        return
    length = math.prod(shape[dim] for dim in run)
    piece = _piece_length(_leader(inputs), run)
    if length <= piece:
        fold_into(outputs, inputs, run)
        return
    # Each piece is a whole branch of the tree, so cutting changes no bit.
    lines = [
        _as_lines(with_even_lines(plan, x, shape, run), shape, run) if isinstance(x, Buffer) else x for x in inputs
    ]
    whole, rest = divmod(length, piece)
    partial_shape = (whole + bool(rest), *_leader(lines).shape[1:])
    partials = [temporary_like(plan, _leader(lines), element, partial_shape) for _ in outputs]
    for first, count, size in [(0, whole, piece), (whole, int(rest > 0), rest)]:
        sources = [_cut(x, first * piece, count, size) if isinstance(x, Buffer) else x for x in lines]
        fold_into([_cut(partial, first, count, 1) for partial in partials], sources, [1])
    join(partials)


def _as_transposed_blocks(inputs: Sequence[Input], run: Sequence[int]) -> list[Input] | None:
    """If a line is a transposed matrix whose rows are whole blocks: views with those rows and blocks first.

    Vectors can then run across the rows, as memory lies, and the line needs no copy in its own order.
    """
    shape = _leader(inputs).shape
    buffers = [x.expand(shape) for x in inputs if isinstance(x, Buffer)]
    if len(run) < 2 or any(map(is_symbolic, shape)) or 0 in shape or len(dims := merged_dims(buffers, run)) != 2:
        return None
    rows, columns = dims
    if rows.strides[0] != 1 or rows.size < _FEWEST_ROWS_ACROSS or columns.size % BLOCK:
        return None
    kept = [dim for dim in range(len(shape)) if dim not in run]
    sizes = rows.size, columns.size // BLOCK, BLOCK, *(shape[dim] for dim in kept)
    views = (
        x.strided(sizes, (down, BLOCK * along, along, *(x.strides[dim] for dim in kept)))
        for x, down, along in zip(buffers, rows.strides, columns.strides, strict=True)
    )
    return [next(views) if isinstance(x, Buffer) else x for x in inputs]


def _piece_length(x: Buffer, run: Sequence[int]) -> int:
    """How much of a line one task takes: pieces give threads work, and keep a walk across lines in the cache."""
    length = math.prod(x.shape[dim] for dim in run)
    if not x.numel:
        return length
    step = min((abs(x.strides[dim]) for dim in run if x.shape[dim] > 1), default=1)
    if step <= 1 and x.numel // length >= _PIECES_PER_LINE:
        return length
    wanted = max(BLOCK, _ELEMENTS_PER_PIECE // max(step, 1), length // _PIECES_PER_LINE)
    return 1 << wanted.bit_length() - 1


def _as_lines(buffer: Buffer, shape: Sequence[int], run: Sequence[int]) -> Buffer:
    """A view with the dimensions of `run` merged into one, which comes first."""
    whole = buffer.expand(shape)
    merged = [(dim.size, dim.strides[0]) for dim in merged_dims([whole], run)] or [(1, 0)]
    kept = [(size, whole.strides[dim]) for dim, size in enumerate(shape) if dim not in run]
    sizes, strides = zip(*merged, *kept, strict=True)
    return whole.strided(sizes, strides)


def _cut(lines: Buffer, start: int, count: int, length: int) -> Buffer:
    """A view of `count` consecutive pieces of the first dimension."""
    step, *others = lines.strides
    return lines.strided((count, length, *lines.shape[1:]), (length * step, step, *others), start * step)
