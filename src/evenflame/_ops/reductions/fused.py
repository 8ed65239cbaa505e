"""The sum of an elementwise composite, without storing its terms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._codegen.builder import Buffer, Number, Plan, Value
from evenflame._codegen.records import record
from evenflame._core.primitive import Primitive
from evenflame._core.shapes import Dims, broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.lines import SUM
from evenflame._kernels.reductions import reduce
from evenflame._ops.eager import is_eager
from evenflame._ops.fusion import Elementwise, Script, call_in_one_pass, fused_call
from evenflame._ops.reductions.base import Reduction, reduced_dims


@record
class _Terms:
    script: Script

    def __call__(self, *inputs: Value) -> list[Value]:
        lanes = max(x.lanes for x in inputs)
        return self.script(*(x.splat(lanes) for x in inputs))


@record
class SumOfTerms(Primitive):
    """The sum of `terms`, whose first operand has the whole shape. Only eager calls without gradients make it."""

    terms: Elementwise
    reduction: Reduction
    differentiable = False

    def infer(self, *operands: TensorType) -> TensorType:
        return self.reduction.infer(*self.terms.infer(*operands))

    def lower(self, plan: Plan, first: Buffer, *others: Buffer | Number, out: Buffer) -> None:
        total, terms = self.reduction.aligned_buffer(out, first.shape), _Terms(self.terms.script)
        reduce(plan, SUM, [total], [first, *others], self.reduction.dims, terms, cost=self.terms.cost)


def sum_in_one_pass(composite: Callable[..., Tensor], arguments: tuple[Any, ...], dim: Dims, keepdim: bool) -> Tensor:
    """`composite(*arguments).sum(dim, keepdim)`, for a composite that `in_one_pass` would take."""
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    if is_eager(*tensors) and (call := fused_call(composite, arguments, fewest_calls=1)):
        terms, operands = call
        first = operands[0]
        if terms.dtypes[0].is_floating_point and broadcast_shape("sum", *(x.shape for x in tensors)) == first.shape:
            return SumOfTerms(terms, Reduction(reduced_dims("sum", first, dim), keepdim))(*operands)
    return call_in_one_pass(composite, *arguments).sum(dim, keepdim)
