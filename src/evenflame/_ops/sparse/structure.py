"""The rules that copy, convert, rearrange or show a sparse tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from evenflame._core import devices, dtypes
from evenflame._core.graph import check_writable, rebase
from evenflame._core.modes import modes
from evenflame._core.operator_object import sparse_rules
from evenflame._core.operators import ops
from evenflame._core.shapes import wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._ops.conversion import parse_to_arguments
from evenflame._ops.printing import sparse_text
from evenflame._ops.sparse.construction import empty_sparse
from evenflame._ops.sparse.pattern import COO, CSR, Pattern
from evenflame._ops.sparse.tensor import (
    SparseBackward,
    SparseTensor,
    assemble,
    entries,
    rule,
    stored_values,
    unsupported,
)


def map_linearly(x: SparseTensor, linear: Callable[[Tensor], Tensor]) -> SparseTensor:
    """Change the values by a function under which duplicates still add up."""
    return assemble(x._pattern, linear(stored_values(x)), is_coalesced=x._says_coalesced)


def overwrite(name: str, x: SparseTensor, compute: Callable[[SparseTensor], Tensor]) -> SparseTensor:
    """The in-place form of any rule. While the entries stay where they are, aliases see the new values."""
    # The derivative may need the values that are about to be overwritten.
    result = compute(map_linearly(x, Tensor.clone) if x._may_be_saved([x._stored]) else x)
    if not isinstance(result, SparseTensor) or result.shape != x.shape:
        raise RuntimeError(f"{name}: a {result.layout} result of shape {list(result.shape)} does not fit in place.")
    if not dtypes.can_cast(result.dtype, x.dtype):
        raise RuntimeError(f"{name}: the result is {result.dtype}, which can't be cast to the output's {x.dtype}.")
    new: Any = result.to(x.dtype).to_sparse(layout=x.layout)
    is_recorded = modes.grad and new.requires_grad
    if is_recorded:
        check_writable(name, x)
    if new._pattern is x._pattern and not new._is_transformed:
        x._stored.copy_(new._stored)
    else:
        x._become(new)
    if is_recorded:
        rebase(x, SparseBackward(x, [new], [lambda grad: grad]), 0)
    return x


def in_place_form(name: str) -> Callable[..., Tensor]:
    """The rule of `name_`, made from that of `name`."""

    def in_place(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        def compute(x: Tensor) -> Tensor:
            result: Tensor = sparse_rules[name](x, *arguments, **keywords)
            return result

        if isinstance(input, SparseTensor):
            return overwrite(f"{name}_", input, compute)
        source = input.clone() if input._may_be_saved(arguments) else input
        return input._receive(f"{name}_", compute(source).to_dense(), resize=False)

    return in_place


@rule("detach")
def _detach(input: SparseTensor) -> Tensor:
    return input._without_history()


@rule("clone")
def _clone(input: SparseTensor, *, memory_format: devices.memory_format | None = None) -> Tensor:
    own = input._pattern
    pattern = Pattern(own.layout, own.shape, [array.clone() for array in own.arrays])
    return assemble(pattern, stored_values(input).clone(), is_coalesced=input._says_coalesced)


@rule("to")
def _to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    device, dtype, copy, _ = parse_to_arguments(*args, **kwargs)
    if not isinstance(self, SparseTensor):
        return self.to(device, dtype, copy=copy)
    if device is devices.META_DEVICE:
        raise unsupported("to", self, " on the meta device")
    if dtype in (None, self.dtype):
        return self.clone() if copy else self
    return map_linearly(self, lambda values: values.to(dtype))


@rule("copy_")
def _copy_(self: Tensor, other: Any, non_blocking: bool = False) -> Tensor:
    if not (isinstance(self, SparseTensor) and isinstance(other, SparseTensor)):
        raise RuntimeError("copy_: cannot copy between a dense and a sparse tensor. Use to_dense() or to_sparse().")
    return overwrite("copy_", self, lambda _: other.to(self.dtype, copy=True))


@rule("zeros_like", "empty_like")
def _zeros_like(
    input: SparseTensor, *, dtype: Any = None, layout: Any = None, requires_grad: bool = False, **options: Any
) -> Tensor:
    if layout is devices.strided:
        return ops.zeros(
            input.shape, dtype=dtype or input.dtype, requires_grad=requires_grad, device=options.get("device")
        )
    made = empty_sparse(layout or input.layout, input.shape, dtype or input.dtype, input.sparse_dim())
    return made.to(options.get("device")).requires_grad_(requires_grad)


@rule("zero_")
def _zero_(input: SparseTensor) -> Tensor:
    return overwrite("zero_", input, _zeros_like)


def _refuse(name: str) -> None:
    @rule(name)
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise unsupported(name, next(x for x in (*arguments, *keywords.values()) if isinstance(x, SparseTensor)))


# These would answer for the placeholder that a sparse tensor has in place of memory.
for _name in (
    "stride",
    "storage_offset",
    "untyped_storage",
    "storage",
    "set_",
    "resize_",
    "resize_as_",
    "share_memory_",
):
    _refuse(_name)
for _name in ("ones_like", "full_like", "rand_like", "randn_like", "randint_like"):
    _refuse(_name)  # They would silently be dense.
rule("is_contiguous")(lambda self, memory_format=None: False)


def _with_coordinates(x: SparseTensor, shape: Sequence[int], coordinates: Tensor, values: Tensor) -> Tensor:
    """A result in `x`'s layout if that can hold it."""
    result = assemble(Pattern(COO, shape, [coordinates]), values)
    return result.to_sparse(layout=x.layout) if len(shape) == 2 else result


@rule("permute")
def _permute(input: SparseTensor, *dims: Any, **named: Any) -> Tensor:
    listed = named.get("dims", dims[0] if len(dims) == 1 and not isinstance(dims[0], int) else dims)
    order, pattern = [wrap_dim("permute", dim, input.ndim) for dim in listed], input._pattern
    count = len(pattern.shape)
    if sorted(order) != list(range(input.ndim)):
        raise RuntimeError(f"permute: {list(listed)} is not an order of {input.ndim} dimensions.")
    if sorted(order[:count]) != list(range(count)):
        raise unsupported("permute", input, " across their sparse and dense dimensions")
    values = stored_values(input).permute(0, *(dim - count + 1 for dim in order[count:]))
    if order[:count] == sorted(order[:count]):
        return assemble(pattern, values, is_coalesced=input._says_coalesced)
    if count == 2:
        return assemble(pattern.transposed(), values, is_coalesced=pattern.layout is not COO)
    shape = [pattern.shape[dim] for dim in order[:count]]
    return _with_coordinates(input, shape, pattern.coordinates()[order[:count]], values)


@rule("transpose")
def _transpose(input: SparseTensor, dim0: int, dim1: int) -> Tensor:
    order = list(range(input.ndim))
    first, second = (wrap_dim("transpose", dim, input.ndim) for dim in (dim0, dim1))
    if order:
        order[first], order[second] = second, first
    return _permute(input, order)


@rule("t")
def _t(input: SparseTensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, but got shape {list(input.shape)}.")
    return _transpose(input, 0, -1)


@rule("unsqueeze")
def _unsqueeze(input: SparseTensor, dim: int) -> Tensor:
    dim, pattern = wrap_dim("unsqueeze", dim, input.ndim + 1), input._pattern
    if dim > len(pattern.shape):
        return map_linearly(input, lambda values: values.unsqueeze(dim - len(pattern.shape) + 1))
    lines = pattern.coordinates()
    widened = ops.cat([lines[:dim], lines.new_zeros(1, pattern.count), lines[dim:]])
    return _with_coordinates(input, (*pattern.shape[:dim], 1, *pattern.shape[dim:]), widened, stored_values(input))


def expanded_ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Every number of the ranges from `starts[i]`, of `counts[i]` numbers, and the `i` of each."""
    owners = ops.repeat_interleave(counts)
    skips = starts - (counts.cumsum(0) - counts)
    return ops.arange(len(owners), device=owners.device) + skips[owners], owners


@rule("index_select")
def _index_select(input: SparseTensor, dim: int, index: Tensor) -> Tensor:
    dim, count = wrap_dim("index_select", dim, input.ndim), input.sparse_dim()
    if dim >= count:
        return map_linearly(input, lambda values: values.index_select(dim - count + 1, index))
    size, (pattern, values) = input.shape[dim], entries(input)
    index = index.view(-1).long()
    if len(index) and not -size <= int(index.min()) <= int(index.max()) < size:
        raise IndexError(f"index_select: an index is out of bounds for dimension {dim} with size {size}.")
    index = index % max(size, 1)
    lines = pattern.coordinates()
    along, order = lines[dim].sort(stable=True)
    starts = ops.searchsorted(along, index)
    found, owners = expanded_ranges(starts, ops.searchsorted(along, index, right=True) - starts)
    picked = lines[:, order[found]]
    picked[dim] = owners
    shape = *pattern.shape[:dim], len(index), *pattern.shape[dim + 1 :]
    return _with_coordinates(input, shape, picked, values.index_select(0, order[found]))


@rule("narrow_copy")
def _narrow_copy(input: SparseTensor, dim: int, start: int, length: int) -> Tensor:
    return _index_select(input, dim, ops.arange(input.size(dim), device="cpu").narrow(0, start, length))


@rule("select")
def _select(input: SparseTensor, dim: int, index: int) -> Tensor:
    dim, count = wrap_dim("select", dim, input.ndim), input.sparse_dim()
    if dim >= count:
        return map_linearly(input, lambda values: values.select(dim - count + 1, index))
    one: Any = _index_select(input.to_sparse(), dim, ops.tensor([int(index)], device="cpu"))  # type: ignore[arg-type]
    if count == 1:
        return one.to_dense()[0]
    others = [at for at in range(count) if at != dim]
    pattern = Pattern(COO, [input.shape[at] for at in others], [one._pattern.coordinates()[others]])
    return assemble(pattern, stored_values(one), is_coalesced=True)


@rule("__getitem__")
def _getitem(self: Tensor, key: Any) -> Tensor:
    if not isinstance(self, SparseTensor):
        raise IndexError("a sparse tensor cannot be an index.")
    result, dim = self, 0
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, slice) and part == slice(None):
            dim += 1
        elif isinstance(part, int) or (isinstance(part, Tensor) and not part.ndim):
            result = result.select(dim, int(part))  # type: ignore[assignment]
        else:
            raise unsupported("indexing", self, " by anything but integers. There is index_select")
    return result


@rule("unbind")
def _unbind(input: SparseTensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_select(input, dim, at) for at in range(input.size(dim)))


@rule("cat")
def _cat(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    first = tensors[0]
    if not all(isinstance(x, SparseTensor) and x.sparse_dim() == first.sparse_dim() for x in tensors):
        raise RuntimeError("cat: the tensors must be all dense, or all sparse with equally many sparse dimensions.")
    dim, count = wrap_dim("cat", dim, first.ndim), first.sparse_dim()
    if len({(x.shape[:dim], x.shape[dim + 1 :]) for x in tensors}) > 1:
        raise RuntimeError(f"cat: the shapes {[list(x.shape) for x in tensors]} must match beside dimension {dim}.")
    if dim >= count:
        raise unsupported("cat", first, " along a dense dimension")
    lines, shape = [], list(first.shape[:count])
    shape[dim] = 0
    for x in tensors:
        lines.append(x._pattern.coordinates().clone())
        lines[-1][dim] += shape[dim]
        shape[dim] += x.shape[dim]
    return _with_coordinates(first, shape, ops.cat(lines, 1), ops.cat([stored_values(x) for x in tensors]))


@rule("stack")
def _stack(tensors: Sequence[Any], dim: int = 0) -> Tensor:
    return _cat([x.unsqueeze(dim) for x in tensors], dim)


@rule("__repr__")
def _repr(self: SparseTensor) -> str:
    layout = self.layout
    names = (
        ["indices"]
        if layout is COO
        else ["crow_indices", "col_indices"]
        if layout is CSR
        else ["ccol_indices", "row_indices"]
    )
    return sparse_text(self, dict(zip((*names, "values"), (*self._pattern.arrays, self._stored), strict=True)))
