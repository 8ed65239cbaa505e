"""Elementwise choices between values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflame._codegen import builder as code
from evenflame._codegen.builder import Value, is_nan, select
from evenflame._codegen.scalars import SIGNED_OF_SIZE
from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.limits import finfo
from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.conversion import check_fits, distinct_elements
from evenflame._ops.fusion import in_one_pass
from evenflame._ops.pointwise import Pointwise, binary, common


def _check_mask(name: str, mask: TensorType) -> None:
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: the mask must be a bool tensor, but got {mask.dtype}.")


def _after_mask(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    _check_mask(name, operands[0])
    converted, result = common(name, operands[1:])
    return [dtypes.bool, *converted], result


def _as_filled(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    x, mask, _ = operands
    _check_mask(name, mask)
    return [x.dtype, dtypes.bool, x.dtype], x.dtype


WHERE: Pointwise = Pointwise(
    "where",
    lambda mask, x, y: select(mask, x, y),
    None,
    lambda grad, mask: WHERE(mask, grad, 0),
    lambda grad, mask: WHERE(mask, 0, grad),
    promotion=_after_mask,
)
MASKED_FILL = Pointwise(
    "masked_fill",
    lambda x, mask, value: select(mask, value, x),
    lambda grad, mask: WHERE(mask, 0, grad),
    None,
    lambda grad, mask: WHERE(mask, grad, 0),
    promotion=_as_filled,
)


def _as_condition(mask: Any) -> Any:
    """Older programs hold their masks in uint8, which PyTorch's `where` still takes."""
    return mask != 0 if getattr(mask, "dtype", None) is dtypes.uint8 else mask


@operator(method=False)
def where(condition: Tensor, input: Any = None, other: Any = None, *, out: Tensor | None = None) -> Any:
    """Return `input` where `condition` holds and `other` elsewhere; or, given neither, where it holds.

    Args:
        condition: bools. All three broadcast together.
        input: a tensor or a number, as `other` is.

    Example:
        >>> x = ef.tensor([-2.0, 0.5, 3.0])
        >>> ef.where(x > 0, x, 0)
        tensor([0.0000, 0.5000, 3.0000])
        >>> ef.where(x > 0)
        (tensor([1, 2]),)
    """
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return WHERE(_as_condition(condition), input, other, out=out)


@operator(function=False, name="where")
def _where_method(self: Tensor, condition: Tensor, other: Tensor | float) -> Tensor:
    """Return this tensor where `condition` holds, and `other` elsewhere."""
    return WHERE(_as_condition(condition), self, other)


@operator(in_place=True)
def masked_fill(input: Tensor, mask: Tensor, value: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `input` with `value` wherever `mask` holds.

    Args:
        mask: bools that broadcast to the shape of `input`.
        value: a number, or a tensor with no dimensions.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.masked_fill(x > 3, 0)
        tensor([[1., 0., 3.],
                [0., 2., 0.]])
    """
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"masked_fill: value must be a number or a 0-d tensor, but got {value._type}.")
    check_fits("masked_fill", value, input.dtype)
    if out is input and input._type.repeats_elements:
        # An element that an expanded tensor shows several times is filled if the mask holds at any of them.
        target = distinct_elements(input)
        repeated = [dim for dim in range(input.ndim) if target.shape[dim] != input.shape[dim]]
        MASKED_FILL(target, mask.expand(input.shape).any(repeated, keepdim=True), value, out=target)
        return input
    return MASKED_FILL(input, mask, value, out=out)


def larger(x: Value, y: Value) -> Value:
    """IEEE 754's maximum: NaN if either is, and +0 over -0."""
    if not x.element.is_float:
        return code.maximum(x, y)
    bits = SIGNED_OF_SIZE[x.element.size]
    either_way = (code.maximum(x, y).bits_as(bits) & code.maximum(y, x).bits_as(bits)).bits_as(x.element)
    return select(is_nan(x) | is_nan(y), math.nan, either_way)


def smaller(x: Value, y: Value) -> Value:
    """IEEE 754's minimum: NaN if either is, and -0 over +0."""
    return -larger(-x, -y) if x.element.is_float else code.minimum(x, y)


def _winners_share(grad: Tensor, tie: Tensor, loses: Tensor) -> Tensor:
    return WHERE(tie, grad / 2, grad).masked_fill(loses, 0)


maximum = binary(
    Pointwise(
        "maximum",
        larger,
        lambda grad, x, y: _winners_share(grad, x == y, x < y),
        lambda grad, x, y: _winners_share(grad, x == y, x > y),
    ),
    """Return the larger of each pair, or NaN if either is.

    Shape:
        The two broadcast together.

    Example:
        >>> ef.maximum(ef.tensor([1, 5]), ef.tensor([3, 2]))
        tensor([3, 5])
    """,
    in_place=False,
)
minimum = binary(
    Pointwise(
        "minimum",
        smaller,
        lambda grad, x, y: _winners_share(grad, x == y, x > y),
        lambda grad, x, y: _winners_share(grad, x == y, x < y),
    ),
    "Return the smaller of each pair, or NaN if either is.",
    in_place=False,
)


@operator
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """Return the larger of each pair, ignoring NaN."""
    return WHERE((input >= other) | other.isnan(), input, other)


@operator
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """Return the smaller of each pair, ignoring NaN."""
    return WHERE((input <= other) | other.isnan(), input, other)


def _at_least(x: Value, low: Value) -> Value:
    return select(is_nan(low), low, code.maximum(low, x))


def _at_most(x: Value, high: Value) -> Value:
    return select(is_nan(high), high, code.minimum(high, x))


CLAMP_MIN = Pointwise(
    "clamp_min", _at_least, lambda grad, x, low: WHERE(x >= low, grad, 0), lambda grad, x, low: WHERE(x < low, grad, 0)
)
CLAMP_MAX = Pointwise(
    "clamp_max",
    _at_most,
    lambda grad, x, high: WHERE(x <= high, grad, 0),
    lambda grad, x, high: WHERE(x > high, grad, 0),
)
CLAMP = Pointwise(
    "clamp",
    lambda x, low, high: _at_most(_at_least(x, low), high),
    lambda grad, x, low, high: WHERE((x >= low) & (x <= high), grad, 0),
    lambda grad, x, low, high: WHERE((x < low) & (low < high), grad, 0),
    lambda grad, x, low, high: WHERE((x > high) | (high < low), grad, 0),
)


@operator(in_place=True, aliases=["clip"])
def clamp(
    input: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Bring each element into `[min, max]`.

    Args:
        min: a number, a tensor that broadcasts, or None for no limit. So is `max`.

    Example:
        >>> ef.tensor([-2.0, 0.5, 3.0]).clamp(min=0, max=1)
        tensor([0.0000, 0.5000, 1.0000])
    """
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of min and max must be given.")
    if max is None:
        return CLAMP_MIN(input, min, out=out)
    return CLAMP_MAX(input, max, out=out) if min is None else CLAMP(input, min, max, out=out)


@operator(in_place=True)
def clamp_min(input: Tensor, min: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Raise each element to at least `min`."""
    return CLAMP_MIN(input, min, out=out)


@operator(in_place=True)
def clamp_max(input: Tensor, max: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Lower each element to at most `max`."""
    return CLAMP_MAX(input, max, out=out)


@operator(in_place=True)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities; by default with zero and the type's limits."""
    if input.is_complex():
        return ops.complex(*(nan_to_num(part, nan, posinf, neginf) for part in (input.real, input.imag)))
    if not input.is_floating_point():
        return input.clone()
    return _made_finite(input, nan, posinf, neginf)


@in_one_pass
def _made_finite(input: Tensor, nan: float | None, posinf: float | None, neginf: float | None) -> Tensor:
    limits = finfo(input.dtype)
    if posinf is None and neginf is None and math.isfinite(nan or 0.0):
        check_fits("masked_fill", nan or 0.0, input.dtype)
        return MASKED_FILL(CLAMP(input, limits.min, limits.max), input != input, nan or 0.0)
    result = input.masked_fill(input.isnan(), nan or 0.0)
    result = result.masked_fill(input.isposinf(), limits.max if posinf is None else posinf)
    return result.masked_fill(input.isneginf(), limits.min if neginf is None else neginf)
