"""New tensors from shapes and numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from evenflame._codegen.builder import Buffer, Number, Plan
from evenflame._codegen.records import record
from evenflame._codegen.symbolic import is_symbolic, known_equal, sym_float, sym_int, sym_max, typical
from evenflame._core import devices, dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.execution import plain_operands
from evenflame._core.modes import modes
from evenflame._core.native import remembered
from evenflame._core.operators import function, operator, ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import as_sizes
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, TensorType, place_of, tensor_type
from evenflame._kernels.copy import copy
from evenflame._kernels.counting import count_up
from evenflame._ops import direct_factories
from evenflame._ops.conversion import COPY, check_fits
from evenflame._ops.fusion import in_one_pass
from evenflame._ops.outputs import computed_into
from evenflame._ops.pointwise import aligned

_SPARSE_LAYOUTS = devices.sparse_coo, devices.sparse_csr, devices.sparse_csc


class Options(TypedDict, total=False):
    """The keywords that every factory takes."""

    dtype: Any
    device: Any
    layout: Any
    requires_grad: bool
    pin_memory: bool
    memory_format: Any


def _check_options(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(
            f"unexpected arguments {sorted(unknown)}. A factory takes {', '.join(Options.__annotations__)}."
        )
    if options.get("layout") not in (None, devices.strided):
        raise NotImplementedError(f"this factory makes only strided tensors, not {options['layout']}. Use to_sparse.")


def new_type(shape: Sequence[int], options: Options, default_dtype: DType | None = None) -> TensorType:
    """The type of the tensor that a factory is asked for."""
    if not options:
        return tensor_type(default_dtype or dtypes.get_default_dtype(), shape, None, place_of(None))
    _check_options(options)
    type = tensor_type(
        dtypes.as_dtype(options.get("dtype"), default_dtype), shape, place=place_of(options.get("device"))
    )
    return type.in_format(options["memory_format"]) if options.get("memory_format") else type


def like_type(input: Tensor, options: Options) -> TensorType:
    """The type of the tensor that a `*_like` factory is asked for."""
    if not options and input._type.place is CPU and input._type.is_dense:
        return input._type
    _check_options(options)
    device = input.device if options.get("device") is None else devices.usable_device(options["device"])
    type = input._type.in_format(options.get("memory_format") or devices.preserve_format)
    return type.changed(dtypes.as_dtype(options.get("dtype"), input.dtype), type.place.on(device))


def finished(tensor: Tensor, options: Options) -> Tensor:
    return tensor.requires_grad_() if options.get("requires_grad") else tensor


@record
class _Uniform(Primitive):
    type: TensorType

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        return [Axis((None,) * len(operands), (dim,)) for dim in range(self.type.ndim)]

    def part(self, whole_shape: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> Primitive:
        return type(self)(self.type.new(shape).in_order(self.type.dim_order))


@record
class Empty(_Uniform):
    def infer(self) -> TensorType:
        return self.type

    def lower(self, plan: Plan, *, out: Buffer) -> None:
        """Nothing to launch: the result's memory is all there is."""


@record
class Full(_Uniform):
    differentiable = False

    def infer(self, value: TensorType) -> TensorType:
        if value.ndim:
            raise TypeError(f"full: the value must be a number or a 0-d tensor, but got {value}.")
        return self.type

    def lower(self, plan: Plan, value: Buffer | Number, *, out: Buffer) -> None:
        copy(plan, value, out)

    def batching_rule(self, size: int, mapped: Sequence[bool], value: TensorType) -> Callable[..., Any]:
        fill = Empty(self.type.new((size, *self.type.shape)))
        return lambda values: COPY(fill(), aligned(values.detach(), self.type.ndim))


@record
class Count(Primitive):
    """0, 1, 2 and so on."""

    type: TensorType

    def infer(self) -> TensorType:
        return self.type.new()

    def lower(self, plan: Plan, *, out: Buffer) -> None:
        count_up(plan, out)


_full = remembered(Full)


def _filled(type: TensorType, value: Any, options: Options) -> Tensor:
    check_fits("full", value, type.dtype)
    if not direct_factories.suits(type) or (result := direct_factories.filled(type, value)) is None:
        result = Empty(type)() if value is None else _full(type)(value)
    return finished(result, options)


def _counted(type: TensorType) -> Tensor:
    return direct_factories.counted(type) if direct_factories.suits(type) else Count(type)()


def dtype_for(*numbers: Any) -> DType:
    """The dtype that Python numbers get when none is asked for."""
    plain = plain_operands("a factory", numbers)
    kinds = {x.dtype if isinstance(x, Tensor) else dtypes.OF_PYTHON_TYPE[type(x)] for x in plain}
    if any(kind.is_complex for kind in kinds):
        return dtypes.get_default_dtype().to_complex()
    if any(kind.is_floating_point for kind in kinds):
        return dtypes.get_default_dtype()
    return dtypes.bool if kinds == {dtypes.bool} else dtypes.int64


def _own_options(tensor: Tensor, options: Options) -> Options:
    return {**options, "dtype": options.get("dtype") or tensor.dtype, "device": options.get("device") or tensor.device}


def sized_factory_doc(name: str, summary: str) -> str:
    """The docstring of a factory that is given a shape."""
    return f"""{summary}

    Args:
        sizes: the shape, as numbers or as one sequence.
        dtype: by default float32, unless `set_default_dtype` has changed that.
        requires_grad: whether autograd records what is computed from the result.

    Example:
        >>> ef.{name}(2, 3).shape
        torch.Size([2, 3])
    """


def _publish_constant(name: str, value: int | None, what: str) -> None:
    def plain(
        *sizes: Any, size: Sequence[int] | None = None, out: Tensor | None = None, **options: Unpack[Options]
    ) -> Tensor:
        if out is not None:
            return computed_into(out, plain, *sizes, size=size, **options)
        if options and not value and options.get("layout") in _SPARSE_LAYOUTS:
            empty = ops.sparse_coo_tensor(
                as_sizes(sizes, size), dtype=options.get("dtype"), device=options.get("device")
            )
            return finished(empty.to_sparse(layout=options["layout"]), options)
        return _filled(new_type(as_sizes(sizes, size), options), value, options)

    def like(input: Tensor, **options: Unpack[Options]) -> Tensor:
        return input._for_each_slice(_filled(like_type(input, options), value, options))

    def new(self: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
        return self._for_each_slice(plain(*sizes, size=size, **_own_options(self, options)))

    forms: list[tuple[Callable[..., Tensor], str, str]] = [
        (plain, name, "of the given shape"),
        (like, f"{name}_like", "with `input`'s shape, dtype and layout"),
        (new, f"new_{name}", "with this one's dtype and device"),
    ]
    for form, form_name, kind in forms:
        summary = f"Return a tensor {kind}, {what}."
        form.__doc__ = sized_factory_doc(name, summary) if form is plain else summary
        operator(name=form_name, method=form is new, function=form is not new)(form)


_publish_constant("empty", None, "whose values are arbitrary")
_publish_constant("zeros", 0, "full of zeros")
_publish_constant("ones", 1, "full of ones")


@function
def full(size: Sequence[int], fill_value: Any, *, out: Tensor | None = None, **options: Unpack[Options]) -> Tensor:
    """Return a tensor with `fill_value` everywhere, whose kind decides the default dtype.

    Args:
        size: the shape.
        fill_value: a number.
        options: `dtype`, `device` and `requires_grad`.

    Example:
        >>> ef.full((2, 2), 7)
        tensor([[7, 7],
                [7, 7]])
    """
    if out is not None:
        return computed_into(out, full, size, fill_value, **options)
    return _filled(new_type(as_sizes([size]), options, dtype_for(fill_value)), fill_value, options)


@function
def full_like(input: Tensor, fill_value: Any, **options: Unpack[Options]) -> Tensor:
    """Return a tensor with `input`'s shape, dtype and layout, and `fill_value` everywhere."""
    return input._for_each_slice(_filled(like_type(input, options), fill_value, options))


@operator(function=False)
def new_full(self: Tensor, size: Sequence[int], fill_value: Any, **options: Unpack[Options]) -> Tensor:
    """Return a tensor with this one's dtype and device, and `fill_value` everywhere."""
    return self._for_each_slice(full(size, fill_value, **_own_options(self, options)))


@function
def scalar_tensor(s: float, **options: Unpack[Options]) -> Tensor:
    """Return a 0-d tensor, of the default floating-point type unless another is asked for."""
    return _filled(new_type((), options), s, options)


@function
def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """Return a tensor of the given shape and strides, whose values are arbitrary."""
    shape, strides = checked_geometry("empty_strided", size, stride)
    return _filled(new_type(shape, options).strided(shape, strides), None, options)


@operator(function=False)
def new_empty_strided(self: Tensor, size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """Return `empty_strided` with this tensor's dtype and device."""
    return self._for_each_slice(empty_strided(size, stride, **_own_options(self, options)))


@function
def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """Return a dense tensor with arbitrary values, whose dimensions lie in the given order, outermost first."""
    type = new_type(as_sizes([size]), options)
    if sorted(physical_layout) != list(range(type.ndim)):
        raise RuntimeError(f"empty_permuted: {list(physical_layout)} is not an order of the dimensions of {type}.")
    return _filled(type.in_order(physical_layout), None, options)


def checked_geometry(name: str, size: Sequence[int], stride: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    shape, strides = as_sizes([size]), as_sizes([stride])
    if len(shape) != len(strides) or any(step < 0 for step in strides):
        raise RuntimeError(
            f"{name}: shape {list(shape)} needs as many strides, none negative, but got {list(strides)}."
        )
    return shape, strides


def _as_number(x: Any) -> Any:
    return x.item() if isinstance(x, Tensor) else x if is_symbolic(x) else plain_operands("a factory", [x])[0]


def truncated_for(dtype: DType, *numbers: Any) -> Sequence[Any]:
    """A range of integers drops the fractions of its arguments, and then counts."""
    return numbers if dtype.is_floating_point or dtype.is_complex else [sym_int(x) for x in numbers]


def is_complex_bound(bound: Any) -> bool:
    return bound.is_complex() if isinstance(bound, Tensor) else isinstance(bound, (complex, np.complexfloating))


def complex_range_dtype(name: str, options: Options) -> DType:
    dtype = options.get("dtype") or dtypes.get_default_dtype().to_complex()
    if not dtype.is_complex:
        raise RuntimeError(f"{name}: complex bounds need a complex dtype, but got {dtype}.")
    return dtype


@function
def arange(
    start: Any = 0, end: Any = None, step: Any = 1, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return `start`, `start + step` and so on, up to but not including `end`.

    Args:
        start: the first value. Given alone, it is `end`, and the first is 0.
        step: may be negative.
        options: `dtype`, `device` and `requires_grad`.

    Example:
        >>> ef.arange(4)
        tensor([0, 1, 2, 3])
        >>> ef.arange(1, 2, 0.25)
        tensor([1.0000, 1.2500, 1.5000, 1.7500])
    """
    if out is not None:
        return computed_into(out, arange, start, end, step, keeps_shape=True, **options)
    start, end, step = map(_as_number, (0, start, step) if end is None else (start, end, step))
    if step == 0 or not all(math.isfinite(typical(x)) for x in (start, end, step)) or (end - start) * step < 0:
        raise RuntimeError(f"arange: cannot get from {start} to {end} in steps of {step}.")
    if options.get("dtype") is dtypes.int64 and sym_int(step):
        start, end, step = sym_int(start), sym_int(end), sym_int(step)
    whole = all(isinstance(x, int) for x in (start, end, step))
    count = -((start - end) // step) if whole else math.ceil((end - start) / step)
    type = new_type([count], options, dtypes.int64 if whole else None)
    start, step = truncated_for(type.dtype, start, step)
    if known_equal(start, 0) and known_equal(step, 1):
        return finished(_counted(type), options)
    steps = _counted(type.changed(dtypes.int64 if whole else dtypes.float64))
    return finished((steps * step + start).to(type.dtype), options)


@operator(method=False, name="range")
def _range(start: Any, end: Any, step: Any = 1, *, out: Tensor | None = None, **options: Unpack[Options]) -> Tensor:
    """The older `arange`, which includes `end` and gives floats."""
    if out is not None:
        return computed_into(out, _range, start, end, step, keeps_shape=True, **options)
    start, end, step = map(_as_number, (start, end, step))
    if step == 0 or (end - start) * step < 0:
        raise RuntimeError(f"range: cannot get from {start} to {end} in steps of {step}.")
    type = new_type([math.floor((end - start) / step) + 1], options)
    return finished((_counted(type.changed(dtypes.float64)) * step + start).to(type.dtype), options)


@function
def linspace(start: Any, end: Any, steps: int, *, out: Tensor | None = None, **options: Unpack[Options]) -> Tensor:
    """Return `steps` evenly spaced values from `start` to `end`, both included.

    Args:
        steps: the number of values.
        options: `dtype`, `device` and `requires_grad`.

    Example:
        >>> ef.linspace(0, 1, 5)
        tensor([0.0000, 0.2500, 0.5000, 0.7500, 1.0000])
    """
    if out is not None:
        return computed_into(out, linspace, start, end, steps, keeps_shape=True, **options)
    if any(map(is_complex_bound, (start, end))):
        dtype, start, end = complex_range_dtype("linspace", options), complex(start), complex(end)
        parts: Options = {"dtype": dtype.to_real(), "device": options.get("device")}
        real, imag = linspace(start.real, end.real, steps, **parts), linspace(start.imag, end.imag, steps, **parts)
        return finished(ops.complex(real, imag), options)
    type = new_type(as_sizes([steps]), options)
    start, end = truncated_for(type.dtype, start, end)
    counts = _counted(type.changed(dtypes.float64))
    return finished(_evenly_spaced(counts, sym_float(start), sym_float(end), steps, type.dtype), options)


@in_one_pass
def _evenly_spaced(counts: Tensor, start: float, end: float, steps: int, dtype: DType) -> Tensor:
    intervals = sym_max(steps - 1, 1)
    gap = (end - start) / intervals
    # Each half is measured from its own end, so that both ends are exact.
    return ops.where(counts * 2 < sym_max(steps, 2), start + counts * gap, end - (intervals - counts) * gap).to(dtype)


@in_one_pass
def indicator(x: Tensor, y: Tensor, dtype: DType) -> Tensor:
    """1 where they are equal, and 0 elsewhere."""
    return (x == y).to(dtype)


@function
def eye(n: int, m: int | None = None, *, out: Tensor | None = None, **options: Unpack[Options]) -> Tensor:
    """Return an `n` by `m` matrix with ones on its diagonal.

    Args:
        n: the number of rows.
        m: the number of columns, by default `n`.
        options: `dtype`, `device` and `requires_grad`.

    Example:
        >>> ef.eye(2, 3)
        tensor([[1., 0., 0.],
                [0., 1., 0.]])
    """
    if out is not None:
        return computed_into(out, eye, n, m, **options)
    type = new_type(as_sizes([n, n if m is None else m]), options)
    if modes.stack.tracer is None:  # A graph prefers the comparison, which it can fuse with whatever reads it.
        result = _filled(type, 0, {})
        result.diagonal().fill_(1)
        return finished(result, options)
    rows, columns = (Count(type.new([size], dtypes.int64))() for size in type.shape)
    return finished(indicator(rows.unsqueeze(1), columns, type.dtype), options)
