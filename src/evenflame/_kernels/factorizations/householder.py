"""Householder reflections. Matrices are stored one column after another, so here a "row" is one vector to reflect.

Row k of a packed matrix holds the vector `v` of reflector k after its column k, where `v` has an implied 1.

Up to `_BLOCK` reflectors are applied one by one. More are applied in blocks, as two GEMMs: if the rows of `V` are a
block's vectors, its product is `I + Y.T @ V`. As in `triangular`, each round applies one block and prepares the next.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    F64,
    Buffer,
    Plan,
    Pointer,
    Value,
    branches,
    constant,
    copysign,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    scratch,
    select,
    spans,
    split_index,
    sqrt,
    subroutine,
    tasks,
    when,
)
from evenflame._kernels.copy import copy
from evenflame._kernels.factorizations.products import PACKING_SIZE, subtract_product
from evenflame._kernels.factorizations.rows import LANES, divide, dot, magnitude, set_diagonal, subtract_multiple
from evenflame._kernels.factorizations.storage import Stack, batch_count, padded, workplace
from evenflame._kernels.factorizations.triangular import substitute_forward
from evenflame._kernels.matrices import Matrix, either

_BLOCK = 32
"""It decides the rounding, so it is the same on every CPU."""
_TASK_ROWS = 3 * _BLOCK
_SCRATCH_BYTES = (PACKING_SIZE + _TASK_ROWS * _BLOCK) * F64.size


@subroutine
def make_reflector(x: Pointer, tau: Pointer, length: Value) -> None:
    """Find `I - tau v v^T` that leaves only `x[0]`. The rest of `x` becomes that of `v`, whose first element is 1."""
    scale = magnitude(x, length)
    divide(x, scale, length)
    head, rest = x[0], dot(x + 1, x + 1, length - 1)
    tau[0] = 0
    with when(rest != 0):
        x[0] = image = -copysign(sqrt(fma(head, head, rest)), head)
        tau[0] = (image - head) / image
        divide(x + 1, head - image, length - 1)
    x[0] = x[0] * scale


@subroutine
def reflect(rows: Matrix, count: Value, v: Pointer, tau: Value, length: Value) -> None:
    for at in loop(count):
        x = rows.at(at).data
        amount = tau * (x[0] + dot(v + 1, x + 1, length - 1))
        x[0] = x[0] - amount
        subtract_multiple(x + 1, amount, v + 1, length - 1)


class _Block(NamedTuple):
    """A subroutine argument: `count` reflectors that act on the last `length` columns."""

    v: Any
    y: Any
    count: Any
    length: Any


class _Reflectors(NamedTuple):
    """A kernel argument: `steps` reflectors of `length` elements for each matrix, and room for two blocks of them."""

    packed: Any
    taus: Any
    blocks: Any
    steps: Any
    length: Any

    @staticmethod
    def of(plan: Plan, packed: Buffer, taus: Buffer) -> _Reflectors:
        steps, length = taus.shape[-1], packed.shape[-1]
        blocks = Stack.of(padded(plan, (batch_count(packed), 4 * _BLOCK, length))) if steps > _BLOCK else None
        return _Reflectors(Stack.of(packed), taus, blocks, steps, length)

    def block(self, member: Value, number: Value) -> _Block:
        v, first = self.blocks.member(member).at((number & 1) * (2 * _BLOCK)), number * _BLOCK
        return _Block(v, v.at(_BLOCK), minimum(self.steps - first, _BLOCK), self.length - first)

    def prepare(self, member: Value, number: Value) -> None:
        first = number * _BLOCK
        corner, taus = self.packed.member(member).at(first, first), self.taus + (member * self.steps + first)
        _prepare_block(self.block(member, number), corner, taus, scratch(F64))


@subroutine
def _prepare_block(block: _Block, corner: Matrix, taus: Pointer, packing: Pointer) -> None:
    """Row k of `Y` is `-tau[k] * (v[k] + the sum over j < k of dot(v[k], v[j]) * y[j])`: a triangular system."""
    v, y, count, length = block
    for k in loop(count):
        for span in spans(length, lanes=LANES):
            elements = select(span.indices > k, corner.at(k).data[span], (span.indices == k).to(F64))
            v.at(k).data[span], y.at(k).data[span] = elements, elements * -taus[k]
    overlaps = Matrix(packing + PACKING_SIZE, _BLOCK, 1)
    set_diagonal(overlaps, count, count, constant(0, F64))
    subtract_product(overlaps, y, v.transposed, (count, length, count), packing, layout="by_column")
    substitute_forward(overlaps, y, count, length, 1, packing)


@subroutine
def _apply_block(block: _Block, rows: Matrix, count: Value, backward: Value, packing: Pointer) -> None:
    first, second = either(backward, block.v, block.y), either(backward, block.y, block.v)
    amounts = Matrix(packing + PACKING_SIZE, _BLOCK, 1)
    set_diagonal(amounts, count, block.count, constant(0, F64))
    subtract_product(amounts, rows, first.transposed, (count, block.length, block.count), packing, layout="by_column")
    subtract_product(rows, amounts, second, (count, block.count, block.length), packing)


@kernel
def _qr(reflectors: _Reflectors, rows: Value, count: Value, bands: Value) -> None:
    steps, length = reflectors.steps, reflectors.length
    for task in tasks():
        rest, band = split_index(task, bands)
        step, member = split_index(rest, count)
        matrix, taus, first = reflectors.packed.member(member), reflectors.taus + member * steps, step * _BLOCK
        top, stop = band * _TASK_ROWS, rows
        if reflectors.blocks:
            stop = minimum(top + _TASK_ROWS, rows)
            with when((step > 0) & (first < stop)):
                block, below = reflectors.block(member, step - 1), maximum(first, top)
                _apply_block(block, matrix.at(below, first - _BLOCK), stop - below, False, scratch(F64))
            stop = minimum(first + _BLOCK, rows)
        with when((first >= top) & (first < minimum(top + _TASK_ROWS, steps))):
            for k in loop(first, minimum(first + _BLOCK, steps)):
                make_reflector(matrix.at(k, k).data, taus + k, length - k)
                reflect(matrix.at(k + 1, k), stop - k - 1, matrix.at(k, k).data, taus[k], length - k)
            if reflectors.blocks:
                with when(stop < rows):
                    reflectors.prepare(member, step)


def factor(plan: Plan, packed: Buffer, taus: Buffer) -> None:
    """`packed`, which is as `Stack` needs, becomes R and the reflectors."""
    (rows, length), steps, count = packed.shape[-2:], taus.shape[-1], batch_count(packed)
    bands, rounds = (-(-rows // _TASK_ROWS), -(-steps // _BLOCK) + 1) if steps > _BLOCK else (1, 1)
    plan.launch(
        _qr(_Reflectors.of(plan, packed, taus), rows, count, bands),
        tasks=count * bands,
        rounds=rounds,
        cost=steps * rows * (length / 8 + 20) / (bands * rounds),
        scratch=_SCRATCH_BYTES,
    )


@kernel
def _apply(
    reflectors: _Reflectors, matrices: Stack, rows: Value, count: Value, bands: Value, backward: Value, is_basis: Value
) -> None:
    """With blocks, the first task of each round prepares the next one."""
    steps, length = reflectors.steps, reflectors.length
    for task in tasks():
        rest, band = split_index(task, bands)
        step, member = split_index(rest, count)
        top = (band - 1 if reflectors.blocks else band) * _TASK_ROWS
        matrix, stop = matrices.member(member), minimum(top + _TASK_ROWS, rows)

        def first_changed(column: Value) -> Value:
            """Going backward from the identity, the rows above a reflector's first column are still zero there."""
            return select(is_basis != 0, minimum(maximum(column, top), stop), top)  # noqa: B023

        if not reflectors.blocks:
            for turn in loop(steps):
                k = select(backward != 0, steps - 1 - turn, turn)
                v, tau = reflectors.packed.member(member).at(k, k).data, reflectors.taus[member * steps + k]
                reflect(matrix.at(first_changed(k), k), stop - first_changed(k), v, tau, length - k)
            continue
        blocks = split_index(steps + (_BLOCK - 1), _BLOCK)[0]
        for prepares in branches(band == 0):
            turn = step if prepares else step - 1
            with when((turn >= 0) & (turn < blocks)):
                number = select(backward != 0, blocks - 1 - turn, turn)
                if prepares:
                    reflectors.prepare(member, number)
                else:
                    below = first_changed(number * _BLOCK)
                    part = matrix.at(below, number * _BLOCK)
                    _apply_block(reflectors.block(member, number), part, stop - below, backward != 0, scratch(F64))


def apply_reflectors(
    plan: Plan, packed: Buffer, taus: Buffer, vectors: Buffer, *, backward: bool, is_basis: bool = False
) -> None:
    """Reflect each row of `vectors` in place. Going `backward` multiplies by Q, and going forward by its transpose.

    `is_basis` says that the rows are those of the identity, which saves some work.
    """
    (rows, length), steps, count = vectors.shape[-2:], taus.shape[-1], batch_count(vectors)
    if not steps or not rows:
        return
    bands, rounds = -(-rows // _TASK_ROWS), 1
    if steps > _BLOCK:
        bands, rounds = bands + 1, -(-steps // _BLOCK) + 1
    plan.launch(
        _apply(_Reflectors.of(plan, packed, taus), Stack.of(vectors), rows, count, bands, backward, is_basis),
        tasks=count * bands,
        rounds=rounds,
        cost=steps * rows * (length / 8 + 20) / (bands * rounds),
        scratch=_SCRATCH_BYTES,
    )


@kernel
def _set_identity(matrices: Stack, rows: Value, columns: Value) -> None:
    for task in tasks():
        set_diagonal(matrices.member(task), rows, columns, constant(1, F64))


def set_identity(plan: Plan, matrices: Buffer) -> None:
    rows, columns = matrices.shape[-2:]
    plan.launch(_set_identity(Stack.of(matrices), rows, columns), tasks=batch_count(matrices), cost=rows * columns / 4)


def qr(plan: Plan, x: Buffer, basis: Buffer, packed: Buffer, taus: Buffer) -> None:
    """The rows of `basis` become the first columns of Q. All the results are contiguous."""
    copy(plan, x, own := workplace(plan, packed))
    factor(plan, own, taus)
    copy(plan, own, packed)
    set_identity(plan, own_basis := workplace(plan, basis))
    apply_reflectors(plan, own, taus, own_basis, backward=True, is_basis=True)
    copy(plan, own_basis, basis)
