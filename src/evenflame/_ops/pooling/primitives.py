"""The primitives of pooling and unpooling, on `(images, channels, *space)` tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, channels_last_order
from evenflame._kernels import pooling as kernels
from evenflame._kernels.pooling import Windows
from evenflame._ops.reductions.base import check_floating


def _with_space(x: TensorType, space: Sequence[int], dtype: dtypes.dtype | None = None) -> TensorType:
    result = x.new((*x.shape[:2], *space), dtype)
    return result.in_order(channels_last_order(x.ndim)) if x.is_channels_last else result


class _PlaneByPlane(Primitive):
    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        inferred = self.infer(*operands)
        outputs = len(inferred) if isinstance(inferred, tuple) else 1
        return [Axis((dim,) * len(operands), (dim,) * outputs) for dim in (0, 1)]


def _pooled_type(name: str, x: TensorType, windows: Sequence[Windows]) -> TensorType:
    space = x.shape[2:]
    pooled = [rule.output_size(size) for rule, size in zip(windows, space, strict=True)]
    if 0 in space:
        raise RuntimeError(f"{name}: cannot pool an input of size {list(space)}, which is empty.")
    if any(size < isinstance(rule, kernels.Sliding) for rule, size in zip(windows, pooled, strict=True)):
        raise RuntimeError(f"{name}: an input of size {list(space)} is too small: the output would be {pooled}.")
    return _with_space(x, pooled)


@record
class MaxPool(_PlaneByPlane):
    """With an `index_dtype` the maxima's positions are a second result, and there is a gradient."""

    windows: tuple[Windows, ...]
    index_dtype: dtypes.dtype | None
    saved_outputs = (1,)

    def infer(self, x: TensorType) -> Any:
        name = f"max_pool{len(self.windows)}d"
        if x.dtype is dtypes.bool:
            raise NotImplementedError(f"{name}: bool tensors cannot be pooled.")
        values = _pooled_type(name, x, self.windows)
        if any(rule.has_empty_window(size) for rule, size in zip(self.windows, x.shape[2:], strict=True)):
            raise RuntimeError(f"{name}: in an input of size {list(x.shape[2:])}, a window would hold only padding.")
        return values if self.index_dtype is None else (values, values.changed(self.index_dtype))

    def lower(self, plan: Plan, x: Buffer, out: Any) -> None:
        values, indices = (out, None) if self.index_dtype is None else out
        kernels.max_pool(plan, x, values, indices, self.windows)

    def vjp(self, call: Call, grad: Tensor, _: None) -> tuple[Tensor]:
        return (Place(call.operands[0].shape[2:], adds=True)(grad, call.outputs[1]),)

    def jvp(self, call: Call, tangent: Tensor) -> tuple[Tensor, None]:
        return Pick(last_only=False)(tangent, call.outputs[1]), None


@record
class AveragePool(_PlaneByPlane):
    windows: tuple[Windows, ...]
    divisor: int | None
    is_linear = True

    def infer(self, x: TensorType) -> TensorType:
        name = f"avg_pool{len(self.windows)}d"
        if x.dtype is not dtypes.int64:
            check_floating(name, x, NotImplementedError)
        return _pooled_type(name, x, self.windows)

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        kernels.average_pool(plan, x, out, self.windows, self.divisor)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (AveragePoolGradient(self, call.operands[0].shape[2:])(grad),)


@record
class AveragePoolGradient(_PlaneByPlane):
    pool: AveragePool
    space: tuple[int, ...]
    is_linear = True

    def infer(self, grad: TensorType) -> TensorType:
        return _with_space(grad, self.space)

    def lower(self, plan: Plan, grad: Buffer, out: Buffer) -> None:
        kernels.average_pool_gradient(plan, grad, out, self.pool.windows, self.pool.divisor)

    def vjp(self, call: Call, outer: Tensor) -> tuple[Tensor]:
        return (self.pool(outer),)


def _out_of_range(space: Sequence[int], index: int) -> Exception:
    return RuntimeError(
        f"max_unpool{len(space)}d: index {index} is out of range for an output of size {list(space)}, which has "
        f"{math.prod(space)} elements. Pass the size of the pool's input as output_size."
    )


@record
class Place(_PlaneByPlane):
    """Planes of zeros with values at their indices. Where those repeat, the values are added or the last one wins."""

    space: tuple[int, ...]
    adds: bool
    saved_operands = (1,)
    can_fail = True
    is_linear = True

    def infer(self, values: TensorType, indices: TensorType) -> TensorType:
        return _with_space(indices, self.space, values.dtype)

    def lower(self, plan: Plan, values: Buffer, indices: Buffer, out: Buffer) -> None:
        kernels.place(plan, values, indices, out, adds=self.adds, error=functools.partial(_out_of_range, self.space))

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor, None]:
        return Pick(last_only=not self.adds)(grad, call.operands[1]), None


@record
class Pick(_PlaneByPlane):
    """The transpose of `Place`. A value that a later one overwrote had no effect, so `last_only` gives it zero."""

    last_only: bool
    saved_operands = (1,)
    can_fail = True
    is_linear = True

    def infer(self, planes: TensorType, indices: TensorType) -> TensorType:
        return _with_space(indices, indices.shape[2:], planes.dtype)

    def lower(self, plan: Plan, planes: Buffer, indices: Buffer, out: Buffer) -> None:
        error = functools.partial(_out_of_range, planes.shape[2:])
        kernels.pick(plan, planes, indices, out, last_only=self.last_only, error=error)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor, None]:
        return Place(call.operands[0].shape[2:], adds=not self.last_only)(grad, call.operands[1]), None
