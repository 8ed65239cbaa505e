"""Split a recording into its integers and all the rest, so that calls which differ only in sizes can be matched."""

from __future__ import annotations

import array
import dataclasses
import functools
from collections.abc import Hashable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np

from evenflame._compiler.jit.recording import Recording
from evenflame._compiler.tracing.trace import Window
from evenflame._core.execution import KernelRunner, ViewRunner
from evenflame._core.symbolic_plans import field_names
from evenflame._core.types import TensorType, tensor_type
from evenflame._kernels.resampling.filters import Filter, even_step
from evenflame._ops.pointwise import Pointwise

_LARGEST_SIZE = 1 << 40


def _is_size(x: Any) -> bool:
    return type(x) is int and -_LARGEST_SIZE < x < _LARGEST_SIZE


def _fields_of(x: Any) -> tuple[str, ...]:
    kind: Any = type(x)
    return field_names(kind) if hasattr(kind, "__dataclass_fields__") and kind is not Pointwise else ()


def _order_of(x: TensorType) -> tuple[int, ...] | None:
    """The order of a dense type's dimensions, from which its strides follow. Those of other types are sizes too."""
    return tuple(range(x.ndim)) if x.is_contiguous else x.dim_order if x.is_dense else None


def _follows_its_sizes(x: Any) -> bool:
    """Whether it resizes by the ratio of its sizes. That float would otherwise give each size an outline of its own."""
    return type(x) is Filter and x.step == even_step(x.input_size, x.output_size, x.align_corners)


def _without_integers(x: Any, integers: list[int]) -> Any:
    if _is_size(x):
        integers.append(x)
        return int
    if isinstance(x, tuple):
        return tuple([_without_integers(part, integers) for part in x])
    if isinstance(x, TensorType):
        order = _order_of(x)
        integers += x.shape if order is not None else (*x.shape, *x.strides)
        return x.dtype, x.place, x.ndim, order
    if _follows_its_sizes(x):
        x = dataclasses.replace(x, step=None)
    if names := _fields_of(x):
        return type(x), *[_without_integers(getattr(x, name), integers) for name in names]
    return (type(x), repr(x)) if isinstance(x, float) else x


def with_integers(x: Any, integers: Iterator[Any]) -> Any:
    """A primitive or a window with other integers, which may be symbols, in the order that `outline_of` gives."""
    if _is_size(x):
        return next(integers)
    if isinstance(x, tuple):
        parts = [with_integers(part, integers) for part in x]
        return x._make(parts) if hasattr(x, "_make") else tuple(parts)
    if isinstance(x, TensorType):
        shape = [next(integers) for _ in x.shape]
        if (order := _order_of(x)) is not None:
            return tensor_type(x.dtype, shape, place=x.place).in_order(order)
        return tensor_type(x.dtype, shape, [next(integers) for _ in x.shape], x.place)
    if names := _fields_of(x):
        fields = {name: with_integers(getattr(x, name), integers) for name in names}
        if _follows_its_sizes(x):
            fields["step"] = even_step(fields["input_size"], fields["output_size"], x.align_corners)
        return dataclasses.replace(x, **fields)
    return x


@functools.lru_cache(maxsize=8192)
def _token(outline: Hashable) -> object:
    """Stands for an outline, and is quicker to hash."""
    return object()


def _split(data: Any) -> tuple[object, bytes]:
    integers: list[int] = []
    return _token(_without_integers(data, integers)), array.array("q", integers).tobytes()


@functools.lru_cache(maxsize=1024)
def _split_call(primitive: Any, *rest: Hashable) -> tuple[object, bytes]:
    """Most primitives hold no size, so a call at a new size finds its answer here."""
    outline, integers = _split(primitive)
    return _token((outline, *rest)), integers


@functools.lru_cache(maxsize=4096)
def split_head(head: KernelRunner | ViewRunner | TensorType) -> tuple[object, bytes]:
    """The outline and the integers of what a step starts with."""
    if isinstance(head, TensorType):
        return _split(head)
    if isinstance(head, ViewRunner):
        return _split_call(head.view)
    primitive, types, _, destinations = head.recipe
    operands = tuple([x if x is None or x.is_number else True for x in types])
    return _split_call(primitive, operands, destinations is None, *[x.dtype for x in head.output_types])


def outline_of(recording: Recording) -> tuple[Hashable, bytes]:
    """The steps without their integers, and those as 64-bit words.

    They are the integers in the primitives' fields and in the windows. The types of results follow from those.
    """
    parts = list(map(split_head, recording.heads))
    # A window's offset into a result of the same recording stays in the outline.
    return (tuple(map(itemgetter(0), parts)), recording.wiring), b"".join(map(itemgetter(1), parts))


def source_spans(steps: list[tuple[Any, ...]]) -> Iterator[slice]:
    """For each tensor from outside, where its sizes are among the integers that `outline_of` gives."""
    start = 0
    for step in steps:
        stop = start + len(split_head(step[0])[1]) // 8
        if type(step) is Window and step.offset is None:
            yield slice(start, stop)
        start = stop


def leading_sizes(recording: Recording) -> np.ndarray:
    """For each integer that `outline_of` gives, whether it is the first size of a shape, where a batch's size goes."""

    def flags(x: Any, is_shape: bool = False) -> list[bool]:
        if not isinstance(x, TensorType) and (names := _fields_of(x)):
            return [flag for name in names for flag in flags(getattr(x, name), name in ("shape", "size"))]
        integers: list[int] = []
        _without_integers(x, integers)
        return [at == 0 and (is_shape or isinstance(x, TensorType)) for at in range(len(integers))]

    @functools.cache
    def flags_of(head: Any) -> list[bool]:
        return flags(
            head if isinstance(head, TensorType) else head.view if type(head) is ViewRunner else head.recipe[0]
        )

    return np.array([flag for head in recording.heads for flag in flags_of(head)], bool)
