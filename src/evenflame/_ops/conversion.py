"""Copies: to another element type, layout or device, and into an existing tensor."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from evenflame._codegen.builder import Buffer, Number, Plan
from evenflame._codegen.records import record
from evenflame._codegen.symbolic import is_symbolic, typical
from evenflame._core import devices, dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.graph import Call
from evenflame._core.limits import finfo
from evenflame._core.operators import method, operator, ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import META, TensorType
from evenflame._kernels.copy import copy as plan_copy
from evenflame._kernels.copy import unchanged
from evenflame._ops.discarding import real_part_if_asked
from evenflame._ops.pointwise import TypedFormula, aligned, broadcast_axes


@record
class Convert(Primitive):
    """A new tensor with the same values."""

    dtype: DType
    memory_format: devices.memory_format = devices.preserve_format
    to_meta: bool = False

    def infer(self, x: TensorType) -> TensorType:
        return x.in_format(self.memory_format).changed(self.dtype, META if self.to_meta else None)

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        plan_copy(plan, x, out)

    def elementwise_formula(self, x: TensorType) -> TypedFormula | None:
        element = self.dtype._scalar
        return None if self.dtype is x.dtype else TypedFormula(unchanged, (element,), element)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (grad,)

    def jvp(self, call: Call, tangent: Tensor) -> Tensor:
        return self(tangent) if self.to_meta else tangent

    def lifted(self, size: int) -> Primitive:
        is_for_images = self.memory_format in (devices.channels_last, devices.channels_last_3d)
        return replace(self, memory_format=devices.preserve_format) if is_for_images else self

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return broadcast_axes([x])


@record
class Copy(Primitive):
    """`source`, broadcast and converted to the type of `old`, whose values are not read."""

    is_copy = True

    def infer(self, old: TensorType, source: TensorType) -> TensorType:
        if broadcast_shape("copy_", old.shape, source.shape) != old.shape:
            raise RuntimeError(f"copy_: shape {list(source.shape)} does not broadcast to {list(old.shape)}.")
        return old.in_format(devices.preserve_format)

    def lower(self, plan: Plan, old: Buffer, source: Buffer | Number, *, out: Buffer) -> None:
        plan_copy(plan, source, out)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        return ops.zeros_like(grad) if call.needs[0] else None, grad

    def jvp(self, call: Call, of_old: Tensor | None, of_source: Tensor | None) -> Tensor | None:
        return of_source

    def batching_rule(
        self, size: int, mapped: Sequence[bool], old: TensorType, source: TensorType
    ) -> Callable[..., Any]:
        def call(olds: Tensor, sources: Any) -> Any:
            return self(olds.expand(size, *old.shape), aligned(sources, old.ndim) if mapped[1] else sources)

        return call

    def independent_dims(self, old: TensorType, source: TensorType) -> list[Axis]:
        return broadcast_axes([old, source])

    def overwritable(self, count: int) -> tuple[int, ...]:
        return 0, 1


COPY = Copy()


def check_fits(name: str, value: Any, dtype: DType) -> None:
    """Refuse a Python number that `dtype` would turn into a very different one."""
    if dtype.is_complex:
        return
    if isinstance(value, complex):
        raise RuntimeError(f"{name}: value {value} cannot be converted to {dtype}, which is real.")
    if is_symbolic(value) and dtype.itemsize > 2 and dtype is not dtypes.int32:
        return
    if (
        not isinstance(value, (int, float))
        or dtype in (dtypes.bool, dtypes.float64)
        or (not is_symbolic(value) and value in (0, 1))
    ):
        return
    if dtype.is_floating_point:
        fits = not math.isfinite(typical(value)) or abs(value) <= finfo(dtype).max
    else:
        highest = dtype._scalar.highest
        fits = -highest - dtype.is_signed <= value <= highest
    if not fits:
        raise RuntimeError(f"{name}: value {value} cannot be converted to {dtype} without overflow.")


@method
def copy_(self: Tensor, other: Tensor | float, non_blocking: bool = False) -> Tensor:
    """Overwrite this tensor with `other`, broadcast and converted."""
    if isinstance(other, Tensor) and other._type.dtype.is_complex:
        other = real_part_if_asked(other, self.dtype)
    return COPY(self, other, out=self)


def distinct_elements(x: Tensor) -> Tensor:
    """`x` with each expanded dimension cut to one element, so that a value meant for all of them is written once."""
    for dim, (size, stride) in enumerate(zip(x.shape, x.stride(), strict=True)):
        if size > 1 and stride == 0:
            x = x.narrow(dim, 0, 1)
    return x


def _fill(x: Tensor, value: Tensor | float) -> Tensor:
    target = distinct_elements(x) if x._type.repeats_elements else x
    COPY(target, value, out=target)
    return x


@operator
def fill_(input: Tensor, value: Tensor | float) -> Tensor:
    """Set every element to `value`."""
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill_: value must be a number or a 0-d tensor, but got {value._type}.")
    check_fits("fill_", value, input.dtype)
    return _fill(input, value)


@operator(method=False)
def fill(input: Tensor, value: Tensor | float) -> Tensor:
    """Return a tensor like `input` with `value` everywhere."""
    return fill_(input.clone(), value)


@operator
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return _fill(input, 0)


@operator
def clone(input: Tensor, *, memory_format: devices.memory_format | None = None) -> Tensor:
    """Return a copy that gradients flow through.

    Example:
        >>> x = ef.ones(2)
        >>> x.clone().zero_(), x
        (tensor([0., 0.]), tensor([1., 1.]))
    """
    return Convert(input.dtype, memory_format or devices.preserve_format)(input)


@method
def is_contiguous(self: Tensor, memory_format: devices.memory_format = devices.contiguous_format) -> bool:
    """Return whether the elements lie densely in `memory_format`'s order."""
    if memory_format in (devices.contiguous_format, devices.preserve_format):
        return self._type.is_contiguous
    if self.ndim != (4 if memory_format is devices.channels_last else 5):
        return False
    wanted = self._type.in_format(memory_format).strides
    return all(size == 1 or x == y for size, x, y in zip(self.shape, self.stride(), wanted, strict=True))


@method
def contiguous(self: Tensor, memory_format: devices.memory_format = devices.contiguous_format) -> Tensor:
    """Return this tensor if it is dense in `memory_format`'s order, or else a copy that is."""
    return self if is_contiguous(self, memory_format) else Convert(self.dtype, memory_format)(self)


def parse_to_arguments(
    *arguments: Any, device: Any = None, dtype: Any = None, **others: Any
) -> tuple[devices.device | None, DType | None, bool, devices.memory_format | None]:
    """Read `to`'s several signatures as (device, dtype, copy, memory_format)."""
    flags = [argument for argument in arguments if isinstance(argument, builtins.bool)]
    for argument in (*arguments, others.pop("other", None)):
        if isinstance(argument, Tensor):
            device, dtype = argument.device, argument.dtype
        elif isinstance(argument, (DType, type)):
            dtype = argument
        elif argument is not None and not isinstance(argument, builtins.bool):
            device = argument
    if unknown := others.keys() - {"non_blocking", "copy", "memory_format"}:
        raise TypeError(f"to: unexpected arguments {sorted(unknown)}.")
    return (
        None if device is None else devices.usable_device(device),
        None if dtype is None else dtypes.as_dtype(dtype),
        others.get("copy", flags[1:] == [True]),
        others.get("memory_format"),
    )


@method
def to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Return this tensor with another dtype, device or memory format: itself, if nothing changes.

    Args:
        args: a dtype, a device, both, or a tensor whose dtype and device to take.
        kwargs: `dtype`, `device`, `memory_format`, and `copy` to get a new tensor in any case.

    Example:
        >>> ef.tensor([1.5, 2.5]).to(ef.int64)
        tensor([1, 2])
        >>> ef.ones(2).to("cpu", ef.float64)
        tensor([1., 1.], dtype=torch.float64)
    """
    if len(args) == 1 and not kwargs and isinstance(args[0], DType) and not self._type.dtype.is_complex:
        return self if args[0] is self._type.dtype else Convert(args[0])(self)
    device, dtype, copy, memory_format = parse_to_arguments(*args, **kwargs)
    dtype, memory_format = dtype or self.dtype, memory_format or devices.preserve_format
    moves = device not in (None, self.device)
    if moves and self.is_meta:
        raise NotImplementedError("to: cannot copy out of a meta tensor, which has no data. Use to_empty on modules.")
    is_laid_out = memory_format is devices.preserve_format or is_contiguous(self, memory_format)
    if memory_format in (devices.channels_last, devices.channels_last_3d) and self._type.is_contiguous:
        # Both layouts fit, as for 1x1 filters, so only the strides can tell a convolution which was meant.
        is_laid_out = self._type.in_format(memory_format) is self._type
    if dtype is self.dtype and is_laid_out and not moves and not copy:
        return self
    return Convert(dtype, memory_format, to_meta=moves)(real_part_if_asked(self, dtype) if self.is_complex() else self)


@method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """Return this tensor with `other`'s dtype."""
    return to(self, other.dtype)


@method
def cpu(self: Tensor, memory_format: devices.memory_format = devices.preserve_format) -> Tensor:
    """Return this tensor, which is on the CPU unless it is meta."""
    return to(self, "cpu", memory_format=memory_format)


@method
def cuda(self: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    """Raise: evenflame runs on CPUs only."""
    return to(self, "cuda")


@method
def pin_memory(self: Tensor) -> Tensor:
    """Return this tensor: there is no accelerator to pin it for."""
    return self


@method
def is_pinned(self: Tensor) -> bool:
    """Return False: there is no accelerator to pin memory for."""
    return False


def _converter(dtype: DType) -> Callable[..., Tensor]:
    def convert(self: Tensor, memory_format: devices.memory_format | None = None) -> Tensor:
        return to(self, dtype) if memory_format is None else to(self, dtype, memory_format=memory_format)

    convert.__doc__ = f"Return this tensor as {dtype._name}."
    return convert


SHORT_NAMES = {
    "Bool": dtypes.bool,
    "Byte": dtypes.uint8,
    "Char": dtypes.int8,
    "Short": dtypes.int16,
    "Int": dtypes.int32,
    "Long": dtypes.int64,
    "Half": dtypes.float16,
    "BFloat16": dtypes.bfloat16,
    "Float": dtypes.float32,
    "Double": dtypes.float64,
}
"""What the older spellings call each dtype: `x.long()`, `LongTensor`, `LongStorage`."""

for _name, _dtype in SHORT_NAMES.items():
    operator(function=False, name=_name.lower())(_converter(_dtype))
operator(function=False, name="cfloat")(_converter(dtypes.complex64))
operator(function=False, name="cdouble")(_converter(dtypes.complex128))
