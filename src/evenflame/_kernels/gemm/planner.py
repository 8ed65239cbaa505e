"""Choose the kernel for a GEMM: blocked, panelwise, GEMV or split-K."""

from __future__ import annotations

from dataclasses import replace

from evenflame._codegen.builder import F32, Buffer, Plan, Value
from evenflame._codegen.symbolic import known_equal
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.elementwise import map_elements
from evenflame._kernels.epilogue import NO_EPILOGUE, Epilogue
from evenflame._kernels.gemm.blocked import blocked_gemm
from evenflame._kernels.gemm.blocking import suits_reading_in_place
from evenflame._kernels.gemm.gemv import (
    MOST_ROWS,
    MOST_STREAMED_ROWS,
    gemv_by_column,
    gemv_by_row,
    gemv_packed,
)
from evenflame._kernels.gemm.panelwise import panelwise_gemm, suits_panelwise
from evenflame._kernels.gemm.problem import Problem
from evenflame._kernels.gemm.split_k import split_k
from evenflame._kernels.gemm.streaming import MOST_STREAMING_ROWS, streaming_gemm, streaming_packed_gemm
from evenflame._kernels.iteration import merged_dims
from evenflame._kernels.matrices import layout_of, swapped, with_dense_rows
from evenflame._kernels.microkernel import BLOCK, GROUP

_FEW_OUTPUTS = 4  # Too few to fill a vector.
_FEW_COLUMNS = 40
_COLUMNS_WORTH_A_COPY = 64
_MOST_CACHED_WEIGHTS = 1 << 20  # A few rows stream larger weights faster than they read packed ones.
_FEWEST_STREAMED_WEIGHTS = 1 << 16
_FEW_OUTPUTS_FOR_THREADS = 256 * 256
_OUTPUTS_A_THREAD = 2048
_PRODUCTS_WORTH_SHARING = 1 << 20
_WEIGHTS_WORTH_SHARING = 1 << 19
_BYTES_OF_A_STREAM = 1 << 14  # A core's prefetchers need a few pages to get going.


def matmul(
    plan: Plan,
    left: Buffer,
    right: Buffer,
    out: Buffer,
    epilogue: Epilogue = NO_EPILOGUE,
    *,
    right_is_constant: bool = False,
) -> None:
    """Plan `out = epilogue(left @ right)` for matrices, whose batch dims broadcast against those of `out`.

    `right_is_constant` says that a packed copy of `right` is worth keeping from one run to the next.
    """
    if not out.numel:
        return
    left, right = (x.expand((*out.shape[:-2], *x.shape[-2:])) for x in (left, right))
    problem = Problem(left, right, out, epilogue)
    has_plain_floats = problem.element.is_float and right.element is left.element and not epilogue.steps
    if has_plain_floats and known_equal(problem.depth, 1):
        map_elements(plan, _only_term, [out], [left.expand(out.shape), right.expand(out.shape)])
    elif out.numel <= _FEW_OUTPUTS and problem.depth >= 4 * BLOCK:
        split_k(plan, problem, BLOCK, _multiply_as_dots)
    elif out.numel <= _FEW_OUTPUTS_FOR_THREADS and problem.depth >= 2 * GROUP:
        split_k(plan, problem, GROUP, _multiply)
    elif not right_is_constant and (_only_terms_can_be_shared(problem) or _has_rows_too_short_to_share(problem)):
        split_k(plan, problem, BLOCK, _multiply)
    else:
        _multiply(plan, problem, right_is_constant)


def _only_term(left: Value, right: Value) -> Value:
    """An outer product's element. Like every sum it starts from zero, so it is never -0.0."""
    return 0 + left * right


def _only_terms_can_be_shared(problem: Problem) -> bool:
    """Whether threads would idle, or pack the same operands, if each took a part of the outputs."""
    threads, outputs = get_num_threads(), problem.out.numel
    is_worth_threads = problem.depth >= 3 * BLOCK and outputs * problem.depth >= _PRODUCTS_WORTH_SHARING
    is_narrow = outputs <= threads * _OUTPUTS_A_THREAD and min(problem.rows, problem.columns) > MOST_ROWS
    return is_worth_threads and is_narrow and problem.batch_count < threads


def _has_rows_too_short_to_share(problem: Problem) -> bool:
    """Whether threads that shared the columns of a GEMV would each read pieces of rows too short to stream well."""
    threads, right = get_num_threads(), problem.right
    if threads == 1 or layout_of(right) != "by_row" or problem.depth * problem.columns < _WEIGHTS_WORTH_SHARING:
        return False
    is_short = problem.columns * right.element.size < threads * _BYTES_OF_A_STREAM
    return is_short and problem.depth >= 3 * BLOCK and problem.rows <= MOST_ROWS and problem.batch_count < threads


def _multiply(plan: Plan, problem: Problem, right_is_constant: bool = False) -> None:
    problem = problem.merged()
    if problem.rows == problem.columns == 1 and problem.batch_count > 1:
        _multiply_as_dots(plan, problem)
        return
    if _is_cut_up_by_left(problem):
        problem = replace(problem, left=contiguous(plan, problem.left)).merged()
    if _shares_left_among_narrow_products(problem):
        # Transposed and made dense, the whole batch is one product, which reads the shared matrix once.
        out = plan.temporary(problem.out.element, swapped(problem.out).shape)
        _multiply(plan, Problem(contiguous(plan, swapped(problem.right)), swapped(problem.left), out, NO_EPILOGUE))
        copy(plan, swapped(out), problem.out)
        return
    if _is_better_transposed(problem):
        problem, right_is_constant = problem.transposed().merged(), False
    layout = layout_of(problem.right)
    if _suits_streaming(problem, right_is_constant):
        (streaming_packed_gemm if right_is_constant else streaming_gemm)(plan, problem)
        return
    if right_is_constant and problem.rows > 1 and problem.depth * problem.columns <= _MOST_CACHED_WEIGHTS:
        _multiply_tiles(plan, problem, right_is_constant)
        return
    if problem.rows > _most_gemv_rows(problem.right) or (problem.rows > MOST_ROWS and suits_reading_in_place(problem)):
        _multiply_tiles(plan, problem, right_is_constant)
        return
    problem = replace(problem, left=with_dense_rows(plan, problem.left))
    if layout == "by_row":
        gemv_by_row(plan, problem)
    elif right_is_constant and problem.rows == 1:
        gemv_packed(plan, problem)
    else:
        gemv_by_column(plan, problem)


def _multiply_tiles(plan: Plan, problem: Problem, right_is_constant: bool) -> None:
    is_read_in_place = not right_is_constant and suits_reading_in_place(problem)
    is_panelwise = not is_read_in_place and suits_panelwise(plan, problem, right_is_constant)
    (panelwise_gemm if is_panelwise else blocked_gemm)(plan, problem, right_is_constant)


def _is_cut_up_by_left(problem: Problem) -> bool:
    """Whether only the strides of `left` keep many short products from being one, which would pack `right` once.

    A batch-first sequence that is read step by step is such a case.
    """
    if problem.batch_count == 1 or any(problem.right.strides[:-2]) or not all(problem.left.strides[:-2]):
        return False
    outputs = merged_dims(problem.epilogue.buffers(problem.out), range(problem.out.ndim - 1))
    # The copy moves a row of `left` for each output row, where packing moves all of `right` for each product.
    return len(outputs) == 1 and problem.columns >= _COLUMNS_WORTH_A_COPY and problem.rows < problem.columns


def _shares_left_among_narrow_products(problem: Problem) -> bool:
    is_shared = problem.batch_count > 1 and not any(problem.left.strides[:-2]) and not problem.epilogue.steps
    return is_shared and 1 < problem.columns <= _FEW_COLUMNS and min(problem.rows, problem.depth) > _FEW_COLUMNS


def _suits_streaming(problem: Problem, right_is_constant: bool) -> bool:
    is_large = problem.depth * problem.columns >= _FEWEST_STREAMED_WEIGHTS and min(problem.right.shape[-2:]) >= 64
    if not is_large or problem.element is not F32 or problem.rows > MOST_STREAMING_ROWS:
        return False
    # One row of a packed constant has a kernel of its own, which reads several panels at once.
    return problem.rows > 1 if right_is_constant else layout_of(problem.right) == "by_column"


def _most_gemv_rows(right: Buffer) -> int:
    return {"by_row": MOST_STREAMED_ROWS, "by_column": MOST_ROWS, "scattered": 0}[layout_of(right)]


def _is_better_transposed(problem: Problem) -> bool:
    """Vectors run along the output's rows, so those should be long, and dense if possible."""
    if min(problem.rows, problem.columns) <= MOST_ROWS:
        return problem.columns < problem.rows
    if layout_of(problem.left) == "by_column" and problem.columns < problem.rows:
        # The left operand then needs no turning, which is worth more than scattered stores cost.
        is_narrow = problem.columns <= _FEW_COLUMNS and 2 * problem.columns <= min(problem.rows, problem.depth)
        if is_narrow or problem.columns <= MOST_STREAMED_ROWS:
            return True
    return layout_of(problem.out) == "by_column"


def _multiply_as_dots(plan: Plan, problem: Problem) -> None:
    """Make each output a product of its own, with vectors along the last batch dim."""
    left, right = with_dense_rows(plan, problem.left), with_dense_rows(plan, swapped(problem.right))
    *outer, count = problem.batch
    shape = (*outer, problem.rows, problem.columns, count, problem.depth)
    left = left.strided(shape, (*left.strides[:-3], left.strides[-2], 0, left.strides[-3], 1))
    right = right.strided(shape, (*right.strides[:-3], 0, right.strides[-2], right.strides[-3], 1))

    def as_rows(out: Buffer) -> Buffer:
        return out.strided((*shape[:-2], 1, count), (*out.strides[:-3], *out.strides[-2:], 0, out.strides[-3]))

    gemv_by_column(plan, problem.viewed(left, swapped(right), as_rows), is_paired=True)
