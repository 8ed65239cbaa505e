"""The positions of nonzero elements. How many there are depends on the values."""

from __future__ import annotations

import array
from typing import Any

from evenflame._codegen.builder import Buffer, Plan, Pointer, Value, Variable, fail, kernel, loop, when
from evenflame._codegen.records import record
from evenflame._codegen.scalars import BOOL, I64, UNSIGNED_OF_SIZE
from evenflame._core import dtypes
from evenflame._core.native import native
from evenflame._core.operators import operator, ops
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, tensor_type
from evenflame._kernels import nonzero as kernels
from evenflame._ops.construction import copied_from
from evenflame._ops.direct_views import is_unwatched
from evenflame._ops.unplanned import BYTES_WORTH_THREADS, Bypass, Unplanned

_ONE_ZERO = bytes(8)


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


_count_truths = Unplanned(kernels.count_truths, BOOL, I64, numbers=1)
_list_indices = Unplanned(kernels.nonzero, BOOL, I64, I64, numbers=4)
_compress = {size: Unplanned(kernels.compress, BOOL, bits, bits, numbers=4) for size, bits in UNSIGNED_OF_SIZE.items()}


def _count(truths: Tensor) -> tuple[int, int]:
    """The address of a plain tensor's contiguous truths, and how many of them hold."""
    address, total = truths._storage.address + truths._offset, array.array("q", _ONE_ZERO)
    _count_truths(address, total.buffer_info()[0], truths._type.numel)
    return address, total[0]


def _indices(truths: Tensor, *, by_dim: bool) -> Tensor:
    """A row for each truth, or with `by_dim` for each dimension. A vector's one row is then given as a vector."""
    (address, count), shape = _count(truths), tuple(truths._type.shape) or (1,)
    ndim, table = len(shape), array.array("q", shape + (0,) * len(shape))
    type = tensor_type(dtypes.int64, (count, ndim) if not by_dim else (ndim, count)[ndim == 1 :])
    result = native.new_tensor(type, type.extent)
    if count:
        addresses = address, result._storage.address, table.buffer_info()[0]
        _list_indices(*addresses, ndim, truths._type.numel, count, by_dim)
    return result


def chosen_rows(x: Tensor, mask: Tensor) -> Tensor | None:
    """`x[mask]` for bools in the shape of the first dimensions, in one pass and with no plan for the result's size.

    None if something follows the call, or if the rows are better gathered.
    """
    whole, rank = x._type, mask._type.ndim
    if not (is_unwatched(x) and is_unwatched(mask) and Bypass.is_allowed and whole.numel) or whole.dtype.is_complex:
        return None
    width = whole.numel // mask._type.numel
    if not (whole.is_contiguous or whole.ndim == 1) or (width > 1 and whole.extent > BYTES_WORTH_THREADS):
        return None
    truths = mask if mask._type.is_contiguous else mask.contiguous()
    address, count = _count(truths)
    type = tensor_type(whole.dtype, (count, *tuple(whole.shape)[rank:]))
    result = native.new_tensor(type, type.extent)
    addresses = address, x._storage.address + x._offset, result._storage.address
    sizes = mask._type.numel, count, width if whole.is_contiguous else whole.strides[0], width
    _compress[whole.dtype.itemsize](*addresses, *sizes)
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
    truths = input if input._type.dtype is dtypes.bool else input.detach().bool()
    if tracer := truths._tracer_of_values():
        indices = _traced_indices(truths, tracer)
        return tuple(indices) if as_tuple else ops.stack(indices, 1)[:, : truths.ndim]
    # Only `_array` knows how to read a tensor that is sharded, mapped or not yet computed.
    plain = truths.contiguous() if is_unwatched(truths) else copied_from(truths._array())
    found = _indices(plain, by_dim=as_tuple)
    if as_tuple:
        return found.unbind() if truths.ndim > 1 else (found,)
    return found if truths.ndim else found[:, :0]


@operator
def argwhere(input: Tensor) -> Tensor:
    """Return the indices of the nonzero elements, one row for each."""
    return nonzero(input)
