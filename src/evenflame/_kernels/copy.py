"""Copies between layouts and element types, and fills."""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Number, Plan, Scalar, Value
from evenflame._codegen.scalars import C128, F64, UNSIGNED_OF_SIZE
from evenflame._kernels.elementwise import map_elements
from evenflame._kernels.transpose import copy_transposed


def unchanged(value: Value) -> Value:
    return value


def copy(plan: Plan, source: Buffer | Number | float, out: Buffer) -> None:
    """Plan `out[...] = source`, broadcasting and converting."""
    if source == out:
        return
    if isinstance(source, Buffer) and source.element is out.element:
        if out.element is C128:
            source, out = source.halves(F64), out.halves(F64)
        # As plain bits: one kernel serves every type of a size, and no NaN is altered.
        bits = UNSIGNED_OF_SIZE[out.element.size]
        source, out = source.bits_as(bits), out.bits_as(bits)
    if isinstance(source, Buffer) and copy_transposed(plan, source.expand(out.shape), out):
        return
    map_elements(plan, unchanged, [out], [source])


def contiguous(plan: Plan, source: Buffer, element: Scalar | None = None) -> Buffer:
    """`source` itself if it is contiguous and of that type, or else a temporary copy that is."""
    element = element or source.element
    if source.is_contiguous and source.element is element:
        return source.reshape(*source.shape)
    result = plan.temporary(element, source.shape)
    copy(plan, source, result)
    return result
