"""The top interpreter, which turns a call on complex numbers into real calls.

A call enters it by its operands' types, so it is on no thread's stack. All that lies below sees only real arithmetic,
and so needs no rule for complex numbers. `_ops/complex_numbers` registers each primitive's real form.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch
from typing import TYPE_CHECKING, Any

from evenflame._core.operators import decomposed, ops
from evenflame._core.tensor import Tensor

if TYPE_CHECKING:
    from evenflame._core.primitive import Primitive


def refusal(name: str) -> NotImplementedError:
    return NotImplementedError(f"{name} is not implemented for complex tensors. Work on view_as_real of them.")


@singledispatch
def real_form(primitive: Primitive, *operands: Any) -> Any:
    """Compute a complex call's result by calls on real tensors."""
    raise refusal(primitive.name)


@decomposed
def _compute(primitive: Primitive, *operands: Any) -> Any:
    return real_form(primitive, *operands)


def call(primitive: Primitive, operands: Sequence[Any], out: Tensor | None) -> Any:
    return _compute(primitive, *operands) if out is None else _write(primitive, operands, out)


def _write(primitive: Primitive, operands: Sequence[Any], out: Tensor) -> Any:
    is_in_place = any(x is out for x in operands)
    if primitive.is_copy:
        result = real_form(primitive, *operands)
    else:
        # The derivative may need the values that are about to be overwritten.
        is_saved = out._may_be_saved(operands)
        shared = [is_saved and isinstance(x, Tensor) and x._storage is out._storage for x in operands]
        intact = (x.clone() if is_shared else x for x, is_shared in zip(operands, shared, strict=True))
        result = real_form(primitive, *intact)
    if not (out.dtype.is_complex and primitive.is_copy):
        return out._receive(primitive.name, result, resize=not is_in_place)
    ops.view_as_real(out).copy_(ops.view_as_real(result))
    return out
