"""The primitive that row fusion makes. It keeps every rounding, and the order of the sum, of the nodes it replaces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evenflame._codegen.builder import Buffer, Number, Plan, Scalar, Span, Value
from evenflame._core.dtypes import dtype as DType
from evenflame._core.primitive import Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.types import TensorType, tensor_type
from evenflame._kernels.elementwise import Formula
from evenflame._kernels.lines import Line, Track, map_lines


class Phase(NamedTuple):
    formula: Formula | None
    """None passes its one operand on."""
    sources: tuple[int | None, ...]
    """Positions among the outputs followed by the inputs. None stands for the row's total, or what became of it."""

    def __call__(
        self, operands: Sequence[Track | Value], read: Callable[[Track], Value], total: Value | None = None
    ) -> Sequence[Value]:
        given = [total if at is None else operands[at] for at in self.sources]
        values = [read(x) if isinstance(x, Track) else x for x in given if x is not None]
        lanes = max(x.lanes for x in values)
        values = [x.splat(lanes) for x in values]
        results = values if self.formula is None else self.formula(*values)
        return [results] if isinstance(results, Value) else results


class RowSteps(NamedTuple):
    """For each row: `before` on its elements, a sum or mean, `between` on that, and `after` on the elements again."""

    before: Phase
    term: int
    """Which of `before`'s results is summed."""
    stored: tuple[int, ...]
    """Which of them are outputs. Those of `after` follow."""
    is_mean: bool
    element: Scalar
    """Of the terms and of their total."""
    between: Phase
    after: Phase
    output_count: int


@dataclass(frozen=True)
class Rowwise(Primitive):
    """A reduction along the last dimension, and the elementwise primitives around it, in one launch."""

    steps: RowSteps = field(repr=False)
    dtypes: tuple[DType, ...] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    cost: float = field(repr=False)

    @property
    def name(self) -> str:
        return "+".join(self.names)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        shape = broadcast_shape(self.name, *(x.shape for x in operands))
        return tuple(tensor_type(dtype, shape) for dtype in self.dtypes)

    def lower(self, plan: Plan, *operands: Buffer | Number, out: tuple[Buffer, ...]) -> None:
        # The first input of `map_lines` gives the shape and the direction of the walk. The body ignores it.
        last, element = out[0].ndim - 1, self.steps.element.computed
        map_lines(plan, _row, out, [out[0], *operands], [last], element=element, cost=self.cost, steps=self.steps)


def _row(line: Line, *given: Track | Value, steps: RowSteps) -> None:
    count = steps.output_count
    outputs = [x for x in given[:count] if isinstance(x, Track)]
    operands = [*outputs, *given[count + 1 :]]

    def term(at: Span) -> Value:
        results = steps.before(operands, lambda x: x[at])
        for out, index in zip(outputs, steps.stored, strict=False):
            out[at] = results[index]
        return results[steps.term]

    total = (line.mean(term) if steps.is_mean else line.sum(term)).to(steps.element)
    (scale,) = steps.between(operands, lambda x: x.value, total)
    for at in line:
        results = steps.after(operands, lambda x, at=at: x[at], scale)  # type: ignore[misc]
        for out, result in zip(outputs[len(steps.stored) :], results, strict=True):
            out[at] = result
