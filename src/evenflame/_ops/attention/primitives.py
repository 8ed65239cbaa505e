"""Attention and its gradient, neither of which holds the matrix of weights.

The operands of both begin with query, key, value and a mask or None. They end with dropout's probability and a
`next_draw`, or with three Nones. Batch dimensions broadcast. The mask has two dimensions or more.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any

from evenflame._codegen.buffers import contiguous_strides
from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._codegen.symbolic import all_known_equal
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import attention as kernels
from evenflame._kernels.iteration import Dim, Odometer
from evenflame._kernels.philox import Draw
from evenflame._kernels.sampling import Shard
from evenflame._ops.attention.weights import second_derivatives
from evenflame._ops.pointwise import broadcasting, matching_dim

NAME = "scaled_dot_product_attention"


def _scores_shape(query: TensorType, key: TensorType, value: TensorType, mask: TensorType | None) -> tuple[int, ...]:
    if not query.dtype is key.dtype is value.dtype or not query.dtype.is_floating_point:
        raise RuntimeError(f"{NAME}: expected one floating-point dtype, but got {query}, {key} and {value}.")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise RuntimeError(
            f"{NAME}: key {list(key.shape)} must have the features of query {list(query.shape)}, "
            f"and the length of value {list(value.shape)}."
        )
    shape = (*broadcast_shape(NAME, query.shape[:-2], key.shape[:-2], value.shape[:-2]), query.shape[-2], key.shape[-2])
    if mask and mask.dtype not in (dtypes.bool, dtypes.float32, query.dtype):
        raise RuntimeError(f"{NAME}: attn_mask must be bool, float32 or the query's {query.dtype}, but got {mask}.")
    if mask and broadcast_shape(NAME, mask.shape, shape) != shape:
        raise RuntimeError(f"{NAME}: attn_mask {list(mask.shape)} does not broadcast to the scores' {list(shape)}.")
    return shape


def _laid_out_like(x: TensorType, shape: Sequence[int]) -> TensorType:
    """Dense rows, in the order of `x`'s: heads that were split from one tensor then join again without a copy."""
    if not all_known_equal(x.shape[:-1], shape[:-1]) or x.repeats_elements or x.is_contiguous:
        return x.new(shape)
    return x.new(shape).in_order([*(dim for dim in x.dim_order if dim != x.ndim - 1), x.ndim - 1])


@record
class _Attending(Primitive):
    is_causal: bool
    scale: float
    shard: Shard | None = field(default=None, kw_only=True)

    takes_draw = spaces_rows = True

    def problem(self, plan: Plan, batch: Sequence[int], operands: Sequence[Any]) -> kernels.Attention:
        query, key, value = (x.expand((*batch, *x.shape[-2:])) for x in operands[:3])
        mask, (probability, *draw) = operands[3], operands[-3:]
        mask = mask and mask.expand((*batch, query.shape[-2], key.shape[-2]))
        dropout = probability and kernels.Dropout(Draw(*draw), probability, *self._heads(plan, batch))
        return kernels.Attention(query, key, value, mask, self.is_causal, self.scale, dropout)

    def _heads(self, plan: Plan, batch: Sequence[int]) -> tuple[int, Odometer]:
        whole, origin = self.shard or (batch, [0] * len(batch))
        steps = contiguous_strides(whole)
        dims = [Dim(size, (step,)) for size, step in zip(batch, steps, strict=True)]
        return sum(start * step for start, step in zip(origin, steps, strict=True)), Odometer.over(plan, dims)

    def part(self, whole_shape: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> Primitive:
        return replace(self, shard=Shard(tuple(whole_shape[:-2]), tuple(origin[:-2])))

    def independent_dims(self, *operands: Any) -> list[Axis]:
        outputs = self.infer(*operands)
        shape = outputs[0].shape
        cut = partial(matching_dim, shape)
        dims = range(-len(shape), -2)
        return [Axis(tuple(cut(x, dim) for x in operands), (len(shape) + dim,) * len(outputs)) for dim in dims]

    def batching_rule(self, size: int, mapped: Sequence[bool], *operands: Any) -> Callable[..., Any] | None:
        ndim = max(x.ndim for x in operands[:3])
        attend = broadcasting(self, ndim, mapped, operands)
        # A mask alone cannot make the batch larger, and the gradient's further operands do not broadcast.
        repeated = [at for at in range(4, len(operands) - 3) if not mapped[at]] + [0] * (not any(mapped[:3]))

        def call(*values: Any) -> Any:
            given = list(values)
            for at in repeated:
                given[at] = given[at].expand(size, *[1] * (ndim - operands[at].ndim), *operands[at].shape)
            return attend(*given)

        return call


@record
class Attend(_Attending):
    """The output and, for the gradient's use alone, each query's highest score and sum of weights."""

    saved_operands = (0, 1, 2, 3)
    saved_outputs = (0, 1)

    @property
    def name(self) -> str:
        return NAME

    def infer(self, query: TensorType, key: TensorType, value: TensorType, *others: Any) -> tuple[TensorType, ...]:
        *batch, queries, _ = _scores_shape(query, key, value, others[0])
        statistics = query.new((*batch, 2, queries), dtypes.at_least_float32(query.dtype))
        return _laid_out_like(query, (*batch, queries, value.shape[-1])), statistics

    def lower(self, plan: Plan, *operands: Any, out: tuple[Buffer, Buffer]) -> None:
        kernels.attention(plan, self.problem(plan, out[0].shape[:-2], operands), *out)

    def vjp(self, call: Call, grad: Tensor | None, unused: Tensor | None) -> list[Tensor | None]:
        if grad is None:
            return [None] * len(call.operands)
        gradient = AttendGradient(self.is_causal, self.scale, call.needs[3])
        results = gradient(*call.operands[:4], *call.outputs, grad, *call.operands[4:])
        return [*results, *[None] * (len(call.operands) - len(results))]


@record
class AttendGradient(_Attending):
    """In the middle come `Attend`'s outputs and the first's gradient. The results keep broadcast dimensions."""

    of_mask: bool

    saved_operands = (0, 1, 2, 3, 6)

    def infer(self, query: TensorType, key: TensorType, value: TensorType, *others: Any) -> tuple[TensorType, ...]:
        shape = _scores_shape(query, key, value, others[0])
        results = tuple(_laid_out_like(x, (*shape[:-2], *x.shape[-2:])) for x in (query, key, value))
        return (*results, others[0].new(shape)) if self.of_mask else results

    def lower(self, plan: Plan, *operands: Any, out: tuple[Buffer, ...]) -> None:
        result, statistics, grad = operands[4:7]
        problem = self.problem(plan, grad.shape[:-2], operands)
        kernels.attention_backward(plan, problem, result, statistics, grad, [*out] if self.of_mask else [*out, None])

    def vjp(self, call: Call, *outer: Tensor | None) -> list[Tensor | None]:
        # The forward outputs are functions of the other operands, whose gradients account for them.
        *of_inputs, of_grad = second_derivatives(call.operands, outer, self.is_causal, self.scale)
        return [*of_inputs, None, None, of_grad, None, None, None]
