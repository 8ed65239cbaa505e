"""Checks on values that run as kernels, so that compiled code makes them too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._codegen.builder import BOOL, Buffer, Plan, Pointer, fail, kernel, tasks, when
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.operators import function
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import contiguous, copy


@kernel
def _require_all(conditions: Pointer) -> None:
    for position in tasks():
        with when(~conditions[position]):
            fail(position)


@record
class Assert(Primitive):
    """Raise unless every element is nonzero. A graph must keep it, although nothing uses its result."""

    message: str
    is_value_error: bool = False
    differentiable = False
    has_effect = True
    can_fail = True

    def infer(self, condition: TensorType) -> TensorType:
        return condition.new((), dtypes.bool)

    def error(self, position: int) -> Exception:
        return (ValueError if self.is_value_error else RuntimeError)(self.message)

    def lower(self, plan: Plan, condition: Buffer, *, out: Buffer) -> None:
        call = _require_all(contiguous(plan, condition, BOOL))
        plan.launch(call, tasks=condition.numel, cost=1, error=self.error)
        copy(plan, 1, out)

    def batching_rule(self, size: int, mapped: Sequence[bool], condition: TensorType) -> Callable[..., Any]:
        return lambda conditions: self(conditions).expand(size)


@function
def _assert_async(condition: Tensor, assert_msg: str = "an assertion on a tensor's values failed.") -> None:
    """Raise RuntimeError unless every element is nonzero."""
    Assert(assert_msg)(condition)


@function
def _assert(condition: Any, message: str) -> None:
    """Raise AssertionError unless `condition` holds."""
    if not condition:
        raise AssertionError(message)
