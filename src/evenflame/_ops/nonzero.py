"""The positions of nonzero elements. How many there are depends on the values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from evenflame._codegen.builder import Buffer, Plan, Pointer, Value, Variable, fail, kernel, loop, when
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.operators import operator, ops
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.construction import copied_from


@kernel
def _list_positions(truths: Pointer, stride: Value, length: Value, out: Pointer, count: Value) -> None:
    found = Variable(0)
    for position in loop(length):
        # Storing before the test leaves no branch to mispredict.
        with when(found.value < count):
            out[found.value] = position
        found.value += truths[position * stride].to(count.element)
    with when(found.value != count):
        fail(found.value)


@record
class NonzeroPositions(Primitive):
    """Where a vector of truths holds, given how often it does. Only graphs need it: eager code asks NumPy."""

    count: int
    differentiable = False
    can_fail = True

    def infer(self, truths: TensorType) -> TensorType:
        if truths.ndim != 1 or truths.dtype is not dtypes.bool:
            raise RuntimeError(f"nonzero: expected a vector of truths, but got {truths}.")
        return truths.new((self.count,), dtypes.int64)

    def lower(self, plan: Plan, truths: Buffer, *, out: Buffer) -> None:
        call = _list_positions(truths, truths.strides[0], truths.numel, out, self.count)
        plan.launch(call, cost=truths.numel, error=lambda found: RuntimeError(f"nonzero: {found} is not {self.count}."))


def _indices(positions: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
    """NumPy divides by a number far faster than it finds positions in several dimensions."""
    indices: list[np.ndarray] = []
    for size in shape[:0:-1]:
        outer = positions // max(size, 1)
        positions, indices = outer, [positions - outer * size, *indices]
    return [positions, *indices]


def _traced_indices(truths: Tensor, tracer: Any) -> list[Tensor]:
    flat = truths.flatten()
    rest = NonzeroPositions(tracer.symbol_for(flat.sum(), 0, flat.numel()))(flat)
    indices = []
    for size in truths.shape[:0:-1]:
        indices.append(rest % size)
        rest = rest // size
    return [rest, *reversed(indices)]


@operator
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """Return the indices of the nonzero elements: one row for each, or one vector for each dimension.

    Shape:
        `(count, input.ndim)`, or with `as_tuple` a `(count,)` for each dimension.

    Example:
        >>> ef.eye(2).nonzero()
        tensor([[0, 0],
                [1, 1]])
    """
    truths = input.detach().bool()
    if tracer := truths._tracer_of_values():
        indices = _traced_indices(truths, tracer)
        return tuple(indices) if as_tuple else ops.stack(indices, 1)[:, : truths.ndim]
    arrays = _indices(np.flatnonzero(truths.contiguous()._array()), truths.shape)
    if as_tuple:
        return tuple(map(copied_from, arrays))
    return copied_from(np.stack(arrays, 1)[:, : truths.ndim] if truths.ndim != 1 else arrays[0][:, None])


@operator
def argwhere(input: Tensor) -> Tensor:
    """Return the indices of the nonzero elements, one row for each."""
    return nonzero(input)
