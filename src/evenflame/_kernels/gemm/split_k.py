"""Split-K: for a product with few outputs and many terms, threads share the terms instead of the outputs.

The terms are cut only where the order of summation restarts anyway, at a block or a group. A second launch adds the
partial sums in the usual order, so splitting changes no bit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from evenflame._codegen.builder import (
    Buffer,
    Plan,
    Value,
    kernel,
    scratch,
    split_index,
    tasks,
)
from evenflame._kernels.epilogue import NO_EPILOGUE
from evenflame._kernels.gemm.problem import Operands, Problem
from evenflame._kernels.microkernel import join_parts, sum_levels


@kernel
def _reduce_split_k(operands: Operands, part_stride: Value, *, step: int) -> None:
    """`left` is the first part's sums, and each later part's are `part_stride` further on."""
    for task in tasks():
        batch, row = split_index(task, operands.rows)
        parts, _, destination = operands.member(batch)
        sums = scratch(parts.data.element)
        join_parts(parts.at(row).data, part_stride, operands.depth, sums, operands.columns, step)
        destination.at(row).store_run(sums, operands.columns)


def _cut(matrices: Buffer, dim: int, start: int, count: int, length: int) -> Buffer:
    """`count` consecutive pieces of `dim`, as the last batch dim."""
    first = matrices.narrow(dim, start, length)
    shape = (*first.shape[:-2], count, *first.shape[-2:])
    return first.strided(shape, (*first.strides[:-2], length * first.strides[dim], *first.strides[-2:]))


def split_k(plan: Plan, problem: Problem, step: int, multiply: Callable[[Plan, Problem], None]) -> None:
    """`step` is `BLOCK` or `GROUP`, and `multiply` plans a batch of the shorter products."""
    whole, rest = divmod(problem.depth, step)
    parts = plan.temporary(problem.element, (*problem.batch, whole + bool(rest), problem.rows, problem.columns))
    for first, count, length in [(0, whole, step), (whole, int(rest > 0), rest)]:
        if count:
            left = _cut(problem.left, -1, first * step, count, length)
            right = _cut(problem.right, -2, first * step, count, length)
            multiply(plan, Problem(left, right, parts.narrow(-3, first, count), NO_EPILOGUE))

    first_part = parts.strided(problem.left.shape, (*parts.strides[:-3], *parts.strides[-2:]))
    operands = Operands.of(plan, replace(problem, left=first_part, right=first_part))
    plan.launch(
        _reduce_split_k(operands, parts.strides[-3], step=step),
        tasks=problem.batch_count * problem.rows,
        cost=parts.shape[-3] * (10 + problem.columns / 4),
        scratch=sum_levels(problem.depth) * problem.columns * problem.element.size,
    )
