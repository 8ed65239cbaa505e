"""What all reductions share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from evenflame._codegen.builder import Buffer
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.native import remembered
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import Dims, wrap_dims
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType


def reduced_dims(name: str, x: Tensor, dim: Dims) -> tuple[int, ...]:
    """Read a `dim` argument, in which an empty sequence means all, as None does."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got {type(x).__name__}.")
    return _sorted_dims(name, dim, x._type.ndim)


@remembered
def _sorted_dims(name: str, dim: Dims, ndim: int) -> tuple[int, ...]:
    return tuple(sorted(wrap_dims(name, None if isinstance(dim, Sequence) and not dim else dim, ndim)))


def check_floating(name: str, x: Tensor | TensorType, error: type[Exception] = RuntimeError) -> None:
    if x.dtype.is_complex:
        raise NotImplementedError(f"{name} is not implemented for complex tensors.")
    if not x.dtype.is_floating_point:
        raise error(f"{name}: expected a floating-point tensor, but got {x.dtype}. Convert it with .float().")


def converted(x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    return x if dtype is None else x.to(dtypes.as_dtype(dtype))


def widened(x: Tensor) -> Tensor:
    """16-bit floats as float32, so that a formula of several operators rounds once."""
    return x.to(dtypes.at_least_float32(x.dtype))


def axes_apart_from(dims: Iterable[int], ndim: int, operands: int, outputs: int = 1) -> list[Axis]:
    """The cuts of a call whose operands and outputs all have one rank, and are tied together only along `dims`."""
    return [Axis((dim,) * operands, (dim,) * outputs) for dim in range(ndim) if dim not in dims]


@record
class Reduction(Primitive):
    dims: tuple[int, ...]
    """Sorted, and not negative."""
    keepdim: bool

    def infer(self, x: TensorType) -> Any:
        return x.new(self.result_shape(x.shape, self.keepdim), self.result_dtype(x))

    def result_dtype(self, x: TensorType) -> dtypes.dtype:
        return x.dtype

    def independent_dims(self, x: TensorType) -> list[Axis]:
        # Cutting a reduced dimension would change the order of the terms.
        kept = [dim for dim in range(x.ndim) if dim not in self.dims]
        inferred = self.infer(x)
        outputs = len(inferred) if isinstance(inferred, tuple) else 1
        return [Axis((dim,), (dim if self.keepdim else rank,) * outputs) for rank, dim in enumerate(kept)]

    def result_shape(self, shape: Sequence[int], keepdim: bool) -> list[int]:
        return [1 if dim in self.dims else size for dim, size in enumerate(shape) if keepdim or dim not in self.dims]

    def count(self, shape: Sequence[int]) -> int:
        return math.prod(shape[dim] for dim in self.dims)

    def aligned(self, result: Tensor, shape: Sequence[int]) -> Tensor:
        """A result or its gradient, made to broadcast against an input of `shape`."""
        return result if self.keepdim or not result.ndim else result.reshape(self.result_shape(shape, True))

    def aligned_buffer(self, out: Buffer, shape: Sequence[int]) -> Buffer:
        if self.keepdim:
            return out
        strides = iter(out.strides)
        steps = [0 if dim in self.dims else next(strides) for dim in range(len(shape))]
        return out.strided(self.result_shape(shape, True), steps)

    def batching_rule(self, size: int, mapped: Sequence[bool], x: TensorType) -> Callable[..., Any] | None:
        if self.dims:
            return None
        # The slices are 0-d. The derivatives would take a lifted form's empty `dims` to mean all, the batch too.
        return lambda slices: replace(self, dims=(1,), keepdim=False)(slices.unsqueeze(1))

    def lifted(self, size: int) -> Primitive:
        return replace(self, dims=tuple(dim + 1 for dim in self.dims))

    def jvp(self, call: Call, tangent: Tensor) -> Any:
        """Each element counts by its slope, which is what `vjp` makes of a gradient of ones."""
        if self.is_linear:
            return self(tangent)
        result, *positions = call.outputs
        (slopes,) = self.vjp(call, ops.ones(result.shape, dtype=result.dtype, device=result.device), *positions)
        assert slopes is not None
        weighted = tangent * slopes
        found = weighted.sum(self.dims, keepdim=self.keepdim) if self.dims else weighted
        return found, *[None] * len(positions)
