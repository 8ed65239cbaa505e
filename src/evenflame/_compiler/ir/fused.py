"""The primitives that fusion makes. Each keeps every rounding of the nodes that it replaces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evenflame._codegen.builder import Buffer, Plan, Value
from evenflame._core.dtypes import dtype as DType
from evenflame._core.primitive import Primitive
from evenflame._core.types import TensorType
from evenflame._kernels.epilogue import Epilogue
from evenflame._ops.fusion import Elementwise, Script


@dataclass(frozen=True)
class _Finish:
    """A script whose input `position` is a kernel's total, rounded as it would have been stored."""

    script: Script
    position: int
    dtype: DType

    def __call__(self, total: Value, *others: Value) -> Value:
        return self.script(*others[: self.position], total.to(self.dtype._scalar), *others[self.position :])[0]


@dataclass(frozen=True)
class WithEpilogue(Primitive):
    """`main` on the first `count` operands, and then `tail` on the rest, with that result put at `position`."""

    main: Primitive
    count: int
    tail: Elementwise
    position: int
    dtype: DType
    """Of `main`'s own result."""

    @property
    def name(self) -> str:
        return f"{self.main.name}+{self.tail.name}"

    def infer(self, *operands: Any) -> TensorType:
        return self.main.infer(*operands[: self.count]).changed(self.tail.dtypes[0])

    def lower(self, plan: Plan, *operands: Any, out: Buffer, **hints: Any) -> None:
        epilogue = Epilogue().then(_Finish(self.tail.script, self.position, self.dtype), *operands[self.count :])
        self.main.lower(plan, *operands[: self.count], out=out, epilogue=epilogue, **hints)

    def overwritable(self, count: int) -> Sequence[int]:
        return range(self.count, count) if self.main.stores_once else ()


def main_of(primitive: Primitive) -> Primitive:
    return primitive.main if isinstance(primitive, WithEpilogue) else primitive


def is_flexible(primitive: Primitive, operand_count: int) -> bool:
    """Whether it can write into part of a larger array."""
    return primitive.takes_epilogue or primitive.spaces_rows or primitive.overwritable(operand_count) is not None
