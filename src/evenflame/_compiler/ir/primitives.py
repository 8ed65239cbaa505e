"""Primitives that only graphs have: they say without mutation what eager code says with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evenflame._codegen.buffers import Buffer, Region
from evenflame._codegen.plan import Plan
from evenflame._codegen.symbolic import all_known_equal, known_equal
from evenflame._core.primitive import Primitive, View
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import copy
from evenflame._ops.pointwise import type_of
from evenflame._ops.views import AsStrided


class ViewStep(NamedTuple):
    view: View
    result: int


def same_shape(x: TensorType | Buffer, y: TensorType | Buffer) -> bool:
    """Whether the shapes are equal, whatever any symbols in them are."""
    return x is y or all_known_equal(x.shape, y.shape)


def same_layout(x: TensorType | Buffer, y: TensorType | Buffer) -> bool:
    """Whether equally shaped arrays place their elements alike."""
    dims = zip(x.shape, x.strides, y.strides, strict=True)
    return all(known_equal(left, right) or known_equal(size, 1) or known_equal(size, 0) for size, left, right in dims)


def viewed(view: View, source: Buffer) -> list[Buffer]:
    type = type_of(source)
    inferred = view.infer(type)
    types = inferred if isinstance(inferred, tuple) else (inferred,)
    skips = view.offsets(type) or [0] * len(types)
    return [x.buffer(source.region, source.offset + skip * source.element.size) for x, skip in zip(types, skips)]  # noqa: B905


def stays_within(view: AsStrided, x: TensorType) -> bool:
    window = view.infer(x)
    fits = 0 <= view.skip * x.dtype.itemsize <= x.extent - window.extent and all(step >= 0 for step in view.strides)
    return fits or not window.numel


def _with_strides(x: TensorType, strides: Sequence[int]) -> TensorType:
    if len(strides) != x.ndim or any(stride < 0 for stride in strides):
        raise RuntimeError(f"{x} cannot have strides {list(strides)}.")
    return x.strided(x.shape, strides)


def laid_out(x: Tensor, type: TensorType) -> Tensor:
    """`x`, or if its elements lie otherwise than `type` says, a copy."""
    return x if x._type is type else Relayout(type.strides)(x)


def _copied_with_strides(x: Tensor, strides: Sequence[int]) -> Tensor:
    return x.new_empty_strided(x.shape, strides).copy_(x)


@dataclass(frozen=True)
class Relayout(Primitive):
    """The same values with exactly these strides, for a view that depends on them. It copies only if it must."""

    strides: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return _with_strides(x, self.strides)

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        copy(plan, x, out)

    def __call__(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return x if same_layout(x._type, self.infer(x._type)) else _copied_with_strides(x, self.strides)


@dataclass(frozen=True)
class Update(Primitive):
    """`whole`, laid out with `strides`, after `part` has been written to the window that `steps` lead to."""

    strides: tuple[int, ...]
    steps: tuple[ViewStep, ...]

    def infer(self, whole: TensorType, part: TensorType) -> TensorType:
        result = _with_strides(whole, self.strides)
        window = self.window(result.buffer(Region()))
        if (window.shape, window.element) != (part.shape, part.dtype._scalar):
            raise RuntimeError(f"{part} does not fit a window of {window.element}{list(window.shape)}.")
        return result

    def window(self, whole: Buffer) -> Buffer:
        whole = whole.strided(whole.shape, self.strides)
        for view, result in self.steps:
            whole = viewed(view, whole)[result]
        return whole

    def window_of(self, whole: Tensor) -> Tensor:
        for view, result in self.steps:
            views = view(whole)
            whole = views[result] if isinstance(views, tuple) else views
        return whole

    def lower(self, plan: Plan, whole: Buffer, part: Buffer, *, out: Buffer) -> None:
        window = self.window(out)
        if part.region is out.region and not is_same_place(part, window):
            copy(plan, part, part := plan.temporary(part.element, part.shape))
        copy_unless_there(plan, whole, out)
        copy_unless_there(plan, part, window)

    def __call__(self, whole: Tensor, part: Tensor) -> Tensor:  # type: ignore[override]
        result = _copied_with_strides(whole, self.strides)
        self.window_of(result).copy_(part)
        return result


def is_same_place(x: Buffer, y: Buffer) -> bool:
    return x.region is y.region and known_equal(x.offset, y.offset) and x.element is y.element and same_layout(x, y)


def copy_unless_there(plan: Plan, source: Buffer, out: Buffer) -> None:
    if not is_same_place(source, out):
        copy(plan, source, out)


class Opaque(Primitive):
    """A call that another engine runs. `run` maps tensors to those of `types`, each with any strides."""

    name = ""
    differentiable = False

    def __init__(
        self, backend: str, run: Callable[..., Sequence[Tensor]], types: Sequence[TensorType], covers: Sequence[str]
    ) -> None:
        self.name = self.backend = backend
        self.run, self.types = run, tuple(types)
        self.covers = tuple(covers)
        """The names of the primitives that it stands for."""

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.types

    def __call__(self, *operands: Any) -> tuple[Tensor, ...]:  # type: ignore[override]
        return tuple(self.run(*operands))
