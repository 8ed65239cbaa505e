"""Run a planner on symbolic sizes, which gives each word of its launches as a formula."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from evenflame._codegen.buffers import Buffer, contiguous_strides
from evenflame._codegen.kernel import KernelCall
from evenflame._codegen.plan import Plan
from evenflame._codegen.relocation import FormulaTable
from evenflame._codegen.scalars import I64, Scalar
from evenflame._codegen.symbolic import Symbol, Tape, fixed, is_symbolic
from evenflame._core.types import TensorType, tensor_type

_LARGEST_SIZE_WITH_OWN_VARIANT = 8  # Kernels for a few rows have the count fixed in their code.
_COMMON_LEAVES = frozenset({int, bool, str, type, type(None), Scalar, types.FunctionType})


@functools.cache
def field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.init)


def parts_of(x: Any) -> tuple[Any, ...] | None:
    """What plain data is made of, or None for a leaf."""
    if isinstance(x, tuple):
        return x
    if isinstance(x, TensorType):
        return x.shape, x.strides
    kind: Any = type(x)
    if hasattr(kind, "__dataclass_fields__") and kind is not Scalar:
        return tuple([getattr(x, name) for name in field_names(kind)])
    return None


def map_leaves(change: Callable[[Any], Any], x: Any) -> Any:
    """Plain data, such as a primitive or a type, with its leaves changed. What does not change is returned as it is."""
    kind: Any = type(x)
    if (parts := parts_of(x)) is None:
        return change(x)
    new = [change(part) if type(part) is int else map_leaves(change, part) for part in parts]
    if all(part is old for part, old in zip(new, parts, strict=True)):
        return x
    if isinstance(x, tuple):
        return x._make(new) if hasattr(x, "_make") else tuple(new)
    if isinstance(x, TensorType):
        return tensor_type(x.dtype, new[0], new[1], x.place)
    return dataclasses.replace(x, **dict(zip(field_names(kind), new, strict=True)))


def holds_symbols(x: Any) -> bool:
    """For plain data. Most holds none, and finding that out is far quicker than `map_leaves`."""
    waiting = [x]
    for part in waiting:
        if (kind := type(part)) is tuple:
            waiting += part
        elif kind not in _COMMON_LEAVES:
            if isinstance(part, Symbol):
                return True
            waiting += parts_of(part) or ()
    return False


class PlannerTape(Tape):
    """Notices when a planner needs a size as a plain number, as it does to fill a table with NumPy."""

    def __init__(self) -> None:
        super().__init__()
        self.suits_one_size = False

    def fix(self, x: Symbol) -> Any:
        self.suits_one_size |= type(x.hint) is not int or abs(x.hint) > _LARGEST_SIZE_WITH_OWN_VARIANT
        return super().fix(x)


class SymbolicPlan(Plan):
    """Launch arguments and small tables may be symbols. What shapes machine code may not."""

    def launch(self, call: KernelCall, **options: Any) -> None:
        if holds_symbols(call.code):
            call = dataclasses.replace(call, code=map_leaves(fixed, call.code))
        super().launch(call, **options)

    def table(self, numbers: Any, element: Scalar = I64) -> Buffer:
        if element is I64 and (type(numbers) is list or getattr(numbers, "dtype", None) == np.dtype(object)):
            objects = np.array(numbers, object)
            if any(map(is_symbolic, objects.flat)):
                return Buffer(FormulaTable(list(objects.flat)), I64, objects.shape, contiguous_strides(objects.shape))
        return super().table(numbers, element)
