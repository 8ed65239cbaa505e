"""The primitive that cache-write fusion makes."""

from __future__ import annotations

from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._codegen.scalars import UNSIGNED_OF_SIZE
from evenflame._compiler.ir.primitives import copy_unless_there
from evenflame._core import devices
from evenflame._core.primitive import Primitive
from evenflame._core.types import TensorType
from evenflame._kernels.copy import unchanged
from evenflame._kernels.scatter_rows import scatter_rows
from evenflame._ops.fusion import Elementwise
from evenflame._ops.gathering import Scatter, out_of_range


@record
class CacheWrite(Primitive):
    """`scatter` of whole rows into `whole`, at the positions that a one-dimensional index gives.

    The rows are the results of `rows` on the other operands, side by side. If that is None, they are the one operand.
    """

    scatter: Scatter
    rows: Elementwise | None
    can_fail = True

    @property
    def name(self) -> str:
        return f"{self.rows.name}+{self.scatter.caller}" if self.rows else self.scatter.caller

    def infer(self, whole: TensorType, index: TensorType, *operands: TensorType) -> TensorType:
        return whole.in_format(devices.preserve_format)

    def lower(self, plan: Plan, whole: Buffer, index: Buffer, *operands: Any, out: Buffer) -> None:
        copy_unless_there(plan, whole, out)
        if self.rows is None:
            bits = UNSIGNED_OF_SIZE[out.element.size]
            outputs, operands = [out.bits_as(bits)], (operands[0].bits_as(bits),)
        else:
            width = out.shape[-1] // len(self.rows.dtypes)
            outputs = [out.narrow(-1, at * width, width) for at in range(len(self.rows.dtypes))]
        dim = self.scatter.dim
        error = out_of_range(self.scatter.caller, dim, out.shape[dim])
        scatter_rows(plan, self.rows.script if self.rows else unchanged, outputs, operands, dim, index, error)

    def overwritable(self, count: int) -> tuple[int]:
        return (0,)
