"""The primitives that fusion makes. Each keeps every rounding of the nodes that it replaces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evenflame._codegen.builder import Buffer, Number, Plan, Value
from evenflame._core.dtypes import dtype as DType
from evenflame._core.primitive import Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.types import TensorType, tensor_type
from evenflame._kernels.elementwise import Formula, map_elements
from evenflame._kernels.epilogue import Epilogue
from evenflame._ops.pointwise import laid_out_like


class Line(NamedTuple):
    formula: Formula
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Script:
    """Several formulas as one. Values are numbered: the inputs, and then each line's results."""

    lines: tuple[Line, ...]
    results: tuple[int, ...]

    def __call__(self, *inputs: Value) -> list[Value]:
        values = list(inputs)
        for formula, operands in self.lines:
            results = formula(*(values[at] for at in operands))
            values += [results] if isinstance(results, Value) else results
        return [values[at] for at in self.results]


@dataclass(frozen=True)
class Elementwise(Primitive):
    """Elementwise primitives in one pass over memory."""

    script: Script = field(repr=False)
    dtypes: tuple[DType, ...] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    cost: float = field(repr=False)

    @property
    def name(self) -> str:
        return "+".join(self.names)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        shape = broadcast_shape(self.name, *(x.shape for x in operands))
        return tuple(laid_out_like(tensor_type(dtype, shape), operands) for dtype in self.dtypes)

    def lower(self, plan: Plan, *operands: Buffer | Number, out: Buffer | tuple[Buffer, ...]) -> None:
        map_elements(plan, self.script, [out] if isinstance(out, Buffer) else out, operands, self.cost)

    def overwritable(self, count: int) -> range:
        return range(count)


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
        return ()


def main_of(primitive: Primitive) -> Primitive:
    return primitive.main if isinstance(primitive, WithEpilogue) else primitive


def is_flexible(primitive: Primitive, operand_count: int) -> bool:
    """Whether it can write into part of a larger array."""
    return primitive.takes_epilogue or primitive.spaces_rows or primitive.overwritable(operand_count) is not None
