"""The sums of several runs of a series' terms, in one call."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core.primitive import Primitive
from evenflame._core.types import TensorType
from evenflame._ops.convolution.primitives import WeightGradient
from evenflame._ops.pointwise import Pointwise
from evenflame.distributed.tensor._series import Series

ADD_IN_ORDER = Pointwise("add_in_order", lambda *terms: functools.reduce(operator.add, terms))


def as_summed(primitive: Primitive, result: TensorType) -> TensorType:
    """`result` in the layout that its kernel writes. Any other would cost a transposition for each partial sum."""
    return result.in_order((*range(1, result.ndim), 0)) if isinstance(primitive, WeightGradient) else result


@record
class PartialSums(Primitive):
    """For each of `runs` in turn, what `whole` would give if those were all of its terms."""

    whole: Primitive
    series: Series
    first_index: int
    """Where the operands start along the summed dimension."""
    runs: tuple[range, ...]

    def infer(self, *operands: Any) -> tuple[TensorType, ...]:
        inferred = self.whole.infer(*operands)
        results = (inferred,) if isinstance(inferred, TensorType) else inferred
        return tuple(as_summed(self.whole, x) for x in results) * len(self.runs)

    def lower(self, plan: Plan, *operands: Any, out: tuple[Buffer, ...]) -> None:
        if self.series.splits_indices:
            spanned = range(min(run.start for run in self.runs), max(run.stop for run in self.runs))
            skipped = self.series.indices(spanned)[0] * self.series.terms_per_index
            terms = tuple(range(run.start - skipped, run.stop - skipped) for run in self.runs)
            replace(self.whole, terms=terms).lower(plan, *self._narrowed(operands, spanned), out=out)  # type: ignore[type-var]
            return
        count = len(out) // len(self.runs)
        for at, run in enumerate(self.runs):
            results = out[at * count : (at + 1) * count]
            self.whole.lower(plan, *self._narrowed(operands, run), out=results if count > 1 else results[0])

    def _narrowed(self, operands: tuple[Any, ...], terms: range) -> list[Any]:
        (first, stop), cuts = self.series.indices(terms), zip(operands, self.series.operands, strict=True)
        return [x if dim is None else x.narrow(dim, first - self.first_index, stop - first) for x, dim in cuts]
