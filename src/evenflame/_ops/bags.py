"""The primitives of `embedding_bag`. Entry e of their lists puts row `rows[e]` of a table into bag `bags[e]`."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import bags as kernels
from evenflame._kernels.indexed import checked_positions

_GATHERED_AT_ONCE = 1 << 20


@record
class _IntoBags(Primitive):
    count: int
    can_fail = True

    def _result(self, table: TensorType, rows: TensorType, bags: TensorType) -> TensorType:
        are_lists = all(x.ndim == 1 and x.dtype in (dtypes.int32, dtypes.int64) for x in (rows, bags))
        if table.ndim != 2 or not table.dtype.is_floating_point or not are_lists or rows.shape != bags.shape:
            raise RuntimeError(f"embedding_bag: expected a matrix and int64 or int32 indices, but got {table}, {rows}.")
        return table.new((self.count, table.shape[1]))

    def _checked(self, plan: Plan, table: Buffer, rows: Buffer, bags: Buffer) -> tuple[Buffer, Buffer]:
        def check(index: Buffer, size: int) -> Buffer:
            def error(position: int) -> Exception:
                return RuntimeError(
                    f"embedding_bag: index {position} is out of bounds for dimension 0 with size {size}."
                )

            return checked_positions(plan, index, size, error, wraps=False)

        return check(rows, table.shape[0]), check(bags, self.count)


@record
class BagSums(_IntoBags):
    """Rows are added in order, each times its scale if there are scales."""

    def infer(self, table: TensorType, rows: TensorType, bags: TensorType, scales: TensorType | None) -> TensorType:
        if scales and (scales.shape != rows.shape or scales.dtype is not table.dtype):
            raise RuntimeError(f"embedding_bag: expected a weight of {table.dtype} for each index, but got {scales}.")
        return self._result(table, rows, bags)

    def lower(
        self, plan: Plan, table: Buffer, rows: Buffer, bags: Buffer, scales: Buffer | None, *, out: Buffer
    ) -> None:
        kernels.add_rows(plan, table, *self._checked(plan, table, rows, bags), scales, out)

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        return ((0, 1, 2, 3) if needs[3] else (1, 2, 3)), ()

    def vjp(self, call: Call, grad: Tensor) -> Sequence[Tensor | None]:
        table, rows, bags, scales = call.operands
        of_table = BagSums(table.shape[0])(grad, bags, rows, scales) if call.needs[0] else None
        if not call.needs[3]:
            return of_table, None, None, None
        step = 1 + _GATHERED_AT_ONCE // max(table.shape[1], 1)
        parts = zip(rows.split(step), bags.split(step), strict=True)
        of_scales = ops.cat([(grad.index_select(0, bag) * table.index_select(0, row)).sum(1) for row, bag in parts])
        return of_table, None, None, of_scales


@record
class BagWinners(_IntoBags):
    """For each bag and column, the row of the table that has the first maximum, or -1 for an empty bag."""

    differentiable = False

    def infer(self, table: TensorType, rows: TensorType, bags: TensorType) -> TensorType:
        return self._result(table, rows, bags).new(dtype=dtypes.int64)

    def lower(self, plan: Plan, table: Buffer, rows: Buffer, bags: Buffer, *, out: Buffer) -> None:
        kernels.find_winners(plan, table, *self._checked(plan, table, rows, bags), out)
