"""The arithmetic of update rules. A rule runs on a kernel's values, or on tensors when it is to be differentiated."""

from __future__ import annotations

import math
from typing import Any

from evenflame._codegen import builder
from evenflame._codegen.builder import Value
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math

__all__ = ["Value", "fma", "maximum", "minimum", "power", "select", "sqrt"]


def fma(a: Any, b: Any, c: Any) -> Any:
    return a * b + c if isinstance(a, Tensor) else builder.fma(a, b, c)


def maximum(a: Any, b: Any) -> Any:
    return a.maximum(b) if isinstance(a, Tensor) else builder.maximum(a, b)


def minimum(a: Any, b: Any) -> Any:
    return a.minimum(b) if isinstance(a, Tensor) else builder.minimum(a, b)


def select(condition: Any, a: Any, b: Any) -> Any:
    return ops.where(condition, a, b) if isinstance(condition, Tensor) else builder.select(condition, a, b)


def sqrt(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x.sqrt()
    return builder.sqrt(x) if isinstance(x, Value) else math.sqrt(x)


def power(setting: Any, exponent: float) -> Any:
    return setting.pow(exponent) if isinstance(setting, Tensor) else scalar_math.pow(setting, exponent)
