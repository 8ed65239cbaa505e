"""Eigenvalues of symmetric matrices, and singular values: condense, iterate, and undo the reflections.

Vectors are stored as rows, in contiguous matrices. The values do not depend on whether the vectors are asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from evenflame._codegen.builder import F64, Buffer, Plan, Value, kernel, loop, spans, tasks
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.copy import copy
from evenflame._kernels.factorizations import condensed, householder, iteration
from evenflame._kernels.factorizations.condensed import ROWS_AT_ONCE, SCRATCH_ROWS, Band
from evenflame._kernels.factorizations.rows import LANES
from evenflame._kernels.factorizations.storage import Stack, batch_count, padded, workplace, zero_padded
from evenflame._kernels.matrices import swapped

Error = Callable[[int], Exception]
_FEWEST_COLUMNS_A_THREAD = 96


def _band(plan: Plan, values: Buffer) -> Band:
    return Band(*(plan.temporary(F64, shape) for shape in (values.shape, values.shape, values.shape[:-1])))


def _after_first(matrices: Buffer) -> Buffer:
    return matrices.narrow(-1, 1, matrices.shape[-1] - 1)


def _iterate(plan: Plan, band: Band, values: Buffer, vectors: Sequence[Buffer], singular: bool, error: Error) -> None:
    size = values.shape[-1]
    count = values.numel // size
    shares = max(min(get_num_threads() // count, size // _FEWEST_COLUMNS_A_THREAD), 1) if vectors else 1
    strips = -(-size // (shares * iteration.strip_width(plan.target)))
    plan.launch(
        iteration.iterate(band, values, [Stack.of(x) for x in vectors], size, shares, strips, singular=singular),
        tasks=count * shares,
        cost=size * size * (100 + 10 * strips * len(vectors)),
        scratch=iteration.scratch_size(size, strips, len(vectors), plan.target) * F64.size,
        error=error,
    )


def eigh(plan: Plan, x: Buffer, values: Buffer, vectors: Buffer | None, error: Error) -> None:
    *batch, size = values.shape
    matrix, band, taus = (
        zero_padded(plan, x, ROWS_AT_ONCE),
        _band(plan, values),
        plan.temporary(F64, (*batch, size - 1)),
    )
    plan.launch(
        condensed.tridiagonalize(Stack.of(matrix), taus, band, size),
        tasks=batch_count(x),
        cost=size * (size * size / 16 + 300),
        scratch=SCRATCH_ROWS * matrix.strides[-2] * F64.size,
        error=error,
    )
    if vectors is None:
        _iterate(plan, band, values, [], False, error)
        return
    _iterate(plan, band, values, [own := workplace(plan, vectors)], False, error)
    householder.apply_reflectors(plan, _after_first(matrix), taus, _after_first(own), backward=True)
    copy(plan, own, vectors)


@kernel
def _clear_reflectors(matrices: Stack, size: Value) -> None:
    for task in tasks():
        for row in loop(size):
            for span in spans(row + 1, size, lanes=LANES):
                matrices.member(task).at(row).data[span] = 0


def svd(plan: Plan, x: Buffer, values: Buffer, vectors: tuple[Buffer, Buffer] | None, error: Error) -> None:
    """`x` is not wide. If it is tall, its QR comes first. `vectors` are the left ones and the right ones."""
    (*batch, size), rows, count = values.shape, x.shape[-2], batch_count(x)
    columns, qr_taus = swapped(x), plan.temporary(F64, values.shape)
    if rows > size:
        copy(plan, swapped(x), columns := workplace(plan, plan.temporary(F64, columns.shape)))
        householder.factor(plan, columns, qr_taus)
    matrix = zero_padded(plan, columns.narrow(-1, 0, size), ROWS_AT_ONCE)
    if rows > size:
        plan.launch(_clear_reflectors(Stack.of(matrix), size), tasks=count, cost=size * size / 8)
    others, band = padded(plan, matrix.shape), _band(plan, values)
    taus, other_taus = plan.temporary(F64, values.shape), plan.temporary(F64, (*batch, size - 1))
    plan.launch(
        condensed.bidiagonalize(Stack.of(matrix), Stack.of(others), taus, other_taus, band, size),
        tasks=count,
        cost=size * (size * size / 6 + 500),
        scratch=SCRATCH_ROWS * matrix.strides[-2] * F64.size,
        error=error,
    )
    if vectors is None:
        _iterate(plan, band, values, [], True, error)
        return
    left, right = (workplace(plan, out) for out in vectors)
    corner = left.narrow(-1, 0, size).narrow(-2, 0, size)
    if rows > size:
        householder.set_identity(plan, left)
    _iterate(plan, band, values, [corner, right], True, error)
    householder.apply_reflectors(plan, matrix, taus, corner, backward=True)
    householder.apply_reflectors(plan, _after_first(others), other_taus, _after_first(right), backward=True)
    if rows > size:
        householder.apply_reflectors(plan, columns, qr_taus, left, backward=True)
    copy(plan, left, vectors[0])
    copy(plan, right, vectors[1])
