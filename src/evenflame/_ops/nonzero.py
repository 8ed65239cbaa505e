"""The positions of nonzero elements. How many there are depends on the values."""

from __future__ import annotations

import array
import functools
from typing import Any

import numpy as np

from evenflame._codegen.buffers import Argument, Number
from evenflame._codegen.builder import Buffer, Plan, Pointer, Value, Variable, fail, kernel, loop, when
from evenflame._codegen.builtin import builtins
from evenflame._codegen.program import Program
from evenflame._codegen.records import record
from evenflame._codegen.scalars import BOOL, I64
from evenflame._codegen.targets import Target, host_target
from evenflame._core import dtypes
from evenflame._core.operators import operator, ops
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import TensorType, tensor_type
from evenflame._kernels import nonzero as kernels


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
    """Where a vector of truths holds, given how often it does. Only graphs need it: eager code counts first."""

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


@functools.cache
def _program(target: Target) -> Program:
    plan = Plan(target)
    truths, out, table = (Buffer(Argument(at), element, (), ()) for at, element in enumerate((BOOL, I64, I64)))
    kernels.nonzero(plan, truths, out, table, tuple(Number(Argument(at), I64) for at in range(3, 8)))
    return Program(plan, 8)


def _indices(truths: np.ndarray, *, by_dim: bool) -> Tensor:
    """A row for each truth, or with `by_dim` for each dimension. A vector's one row is then given as a vector."""
    shape, count = truths.shape or (1,), int(np.count_nonzero(truths))
    ndim, table = len(shape), array.array("q", shape + (0,) * len(shape))
    result = uninitialised(tensor_type(dtypes.int64, (count, ndim) if not by_dim else (ndim, count)[ndim == 1 :]))
    if count:
        addresses = builtins().address_of(truths), result._storage.address, table.buffer_info()[0]
        _program(host_target()).run(*addresses, ndim, truths.size, count, *((1, count) if by_dim else (ndim, 1)))
    return result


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
    found = _indices(truths.contiguous()._array(), by_dim=as_tuple)
    if as_tuple:
        return found.unbind() if truths.ndim > 1 else (found,)
    return found if truths.ndim else found[:, :0]


@operator
def argwhere(input: Tensor) -> Tensor:
    """Return the indices of the nonzero elements, one row for each."""
    return nonzero(input)
