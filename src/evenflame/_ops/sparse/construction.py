"""Making sparse tensors, reading their parts, and converting between layouts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflame._core import devices, dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.graph import unattached
from evenflame._core.modes import modes
from evenflame._core.operators import function, method, ops
from evenflame._core.tensor import Tensor
from evenflame._ops.sparse.pattern import COO, CSC, CSR, Pattern
from evenflame._ops.sparse.tensor import (
    SparseTensor,
    as_rows,
    assemble,
    entries,
    rule,
    stored_values,
    values_at,
    with_gradients,
)


class Invariants:
    """Bounds are always checked. This says whether the order of the entries is too, when a call does not say."""

    are_checked = False


def _index_array(name: str, given: Any, ndim: int) -> Tensor:
    array = ops.as_tensor(given, dtype=None if isinstance(given, Tensor) else dtypes.int64, device="cpu").detach()
    if array.ndim != ndim or isinstance(array, SparseTensor):
        raise RuntimeError(f"{name}: indices must be a dense tensor of {ndim} dimensions, but got {array._type}.")
    if ndim == 2 or array.dtype is not dtypes.int32:
        array = array.to(dtypes.int64)
    # What is derived from indices is kept, so they must not change unseen.
    return array.clone() if array._storage.escaped else array


def _values(name: str, given: Any, count: int, dtype: DType | None, device: Any) -> Tensor:
    values = ops.as_tensor(given, dtype=dtype, device=device)
    values = values if values.ndim else values.view(1)
    if len(values) != count:
        raise RuntimeError(f"{name}: there are indices for {count} values, but the values are {values._type}.")
    return values


def _finished(
    name: str, pattern: Pattern, values: Tensor, claims_order: bool, checks: bool | None, requires_grad: bool
) -> Tensor:
    pattern.check()
    if claims_order and (Invariants.are_checked if checks is None else checks) and not pattern.is_canonical():
        raise RuntimeError(f"{name}: the indices must be sorted and distinct.")
    result = assemble(pattern, values, is_coalesced=claims_order)
    return result.requires_grad_() if requires_grad else result


@function
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: devices.device | str | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """Return a sparse tensor that has `values[i]` at `indices[:, i]`. Values at one place count as their sum.

    Args:
        indices: integers, `(sparse dimensions, entries)`.
        values: `(entries, *dense dimensions)`.
        size: the shape. By default, the least that holds the entries.
        is_coalesced: says that the indices are sorted and distinct, which `check_invariants` verifies.

    Example:
        >>> ef.sparse_coo_tensor([[0, 1], [2, 0]], [3.0, 4.0], (2, 3)).to_dense()
        tensor([[0., 0., 3.],
                [4., 0., 0.]])
    """
    name = "sparse_coo_tensor"
    if values is None:
        size = indices if size is None else size
        if size is None:
            raise TypeError(f"{name}: give indices and values, or a size.")
        indices, values, is_coalesced = ops.empty(len(size), 0, dtype=dtypes.int64, device="cpu"), [], True
    places = _index_array(name, indices, 2)
    dims, count = places.shape
    stored = _values(name, values, count, dtype, device)
    if size is None:
        size = *((places.amax(1) + 1).clamp_min(0).tolist() if count else [0] * dims), *stored.shape[1:]
    if len(size) < dims or tuple(size[dims:]) != stored.shape[1:]:
        raise RuntimeError(f"{name}: indices {places._type} and values {stored._type} do not make shape {list(size)}.")
    pattern = Pattern(COO, [int(length) for length in size[:dims]], [places])
    claims_order = count < 2 if is_coalesced is None else is_coalesced
    return _finished(name, pattern, stored, claims_order, check_invariants, requires_grad)


def _compressed_layout(name: str, layout: Any) -> devices.layout:
    if layout not in (CSR, CSC):
        raise NotImplementedError(f"{name}: the layout must be sparse_csr or sparse_csc, but got {layout}.")
    return CSR if layout is CSR else CSC


@function
def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    layout: devices.layout | None = None,
    device: devices.device | str | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """Return `sparse_csr_tensor` or `sparse_csc_tensor`, as `layout` says."""
    name, layout = "sparse_compressed_tensor", _compressed_layout("sparse_compressed_tensor", layout)
    if ops.as_tensor(compressed_indices).ndim > 1:
        raise NotImplementedError(f"{name}: batches of compressed matrices are not supported. Use sparse_coo.")
    offsets, plain = _index_array(name, compressed_indices, 1), _index_array(name, plain_indices, 1)
    stored = _values(name, values, len(plain), dtype, device)
    if size is None:
        sides = max(len(offsets) - 1, 0), int(plain.max()) + 1 if len(plain) else 0
        size = *(sides if layout is CSR else sides[::-1]), *stored.shape[1:]
    if len(size) < 2 or tuple(size[2:]) != stored.shape[1:]:
        raise RuntimeError(f"{name}: values {stored._type} do not make shape {list(size)}.")
    pattern = Pattern(layout, [int(length) for length in size[:2]], [offsets, plain])
    return _finished(name, pattern, stored, True, check_invariants, requires_grad)


@function
def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """Return a matrix in compressed sparse rows. `options` are those of `sparse_compressed_tensor`.

    Args:
        crow_indices: `(rows + 1,)`. Row `i` has the entries from `crow_indices[i]` up to `crow_indices[i + 1]`.
        col_indices: each entry's column.
        values: each entry's value.

    Example:
        >>> ef.sparse_csr_tensor([0, 1, 2], [2, 0], [3.0, 4.0], (2, 3)) @ ef.ones(3)
        tensor([3., 4.])
    """
    options["layout"] = CSR
    return sparse_compressed_tensor(crow_indices, col_indices, values, size, **options)


@function
def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """Return a matrix in compressed sparse columns: `sparse_csr_tensor` with rows and columns swapped."""
    options["layout"] = CSC
    return sparse_compressed_tensor(ccol_indices, row_indices, values, size, **options)


def empty_sparse(layout: devices.layout, shape: Sequence[int], dtype: DType, sparse_dims: int | None = None) -> Tensor:
    """A tensor without entries."""
    dims = (len(shape) if layout is COO else 2) if sparse_dims is None else sparse_dims
    values = ops.empty(0, *shape[dims:], dtype=dtype, device="cpu")
    empty = sparse_coo_tensor(ops.empty(dims, 0, dtype=dtypes.int64, device="cpu"), values, shape)
    return to_sparse(empty, layout=layout)


def _of_layout(name: str, x: Tensor, *layouts: devices.layout) -> SparseTensor:
    if not isinstance(x, SparseTensor) or x.layout not in (layouts or (x.layout,)):
        wanted = " or ".join(map(str, layouts)) or "sparse"
        raise RuntimeError(f"{name}: expected a {wanted} tensor, but got a {x.layout} one.")
    return x


def _coalesced(name: str, x: SparseTensor) -> SparseTensor:
    if not x._says_coalesced:
        raise RuntimeError(f"{name}: the tensor is uncoalesced. Call coalesce() first.")
    return x


@method
def indices(self: Tensor) -> Tensor:
    """Return a coalesced COO tensor's indices, `(sparse dimensions, entries)`."""
    return _coalesced("indices", _of_layout("indices", self, COO))._pattern.arrays[0].detach()


@method
def values(self: Tensor) -> Tensor:
    """Return a sparse tensor's values, sharing its memory. A COO tensor must be coalesced."""
    return stored_values(_coalesced("values", _of_layout("values", self)))


@method
def crow_indices(self: Tensor) -> Tensor:
    """Return where each row of a CSR tensor starts among its entries, and where the last one ends."""
    return _of_layout("crow_indices", self, CSR)._pattern.arrays[0].detach()


@method
def col_indices(self: Tensor) -> Tensor:
    """Return the column of each entry of a CSR tensor."""
    return _of_layout("col_indices", self, CSR)._pattern.arrays[1].detach()


@method
def ccol_indices(self: Tensor) -> Tensor:
    """Return where each column of a CSC tensor starts among its entries, and where the last one ends."""
    return _of_layout("ccol_indices", self, CSC)._pattern.arrays[0].detach()


@method
def row_indices(self: Tensor) -> Tensor:
    """Return the row of each entry of a CSC tensor."""
    return _of_layout("row_indices", self, CSC)._pattern.arrays[1].detach()


@method
def _indices(self: Tensor) -> Tensor:
    return _of_layout("_indices", self, COO)._pattern.arrays[0].detach()


def _values_without_history(self: Tensor) -> Tensor:
    return _of_layout("_values", self, COO)._stored.detach()


_values_without_history.__name__ = "_values"
method(_values_without_history)


@method
def _nnz(self: Tensor) -> int:
    return _of_layout("_nnz", self)._pattern.count


@method
def _coalesced_(self: Tensor, coalesced: bool) -> Tensor:
    _of_layout("_coalesced_", self, COO)._says_coalesced = coalesced
    return self


@method
def sparse_dim(self: Tensor) -> int:
    """Return how many of the first dimensions the indices cover."""
    return len(self._pattern.shape) if isinstance(self, SparseTensor) else 0


@method
def dense_dim(self: Tensor) -> int:
    """Return how many of the last dimensions each value has."""
    return self.ndim - sparse_dim(self)


@method
def is_coalesced(self: Tensor) -> bool:
    """Return whether a COO tensor's indices are known to be sorted and distinct."""
    return _of_layout("is_coalesced", self, COO)._says_coalesced


@method
def coalesce(self: Tensor) -> Tensor:
    """Return a COO tensor with its entries sorted, and those at one place added from first to last."""
    x = _of_layout("coalesce", self, COO)
    if x._says_coalesced:
        return x
    pattern, merged = entries(x)
    return assemble(pattern, merged.clone() if pattern is x._pattern else merged, is_coalesced=True)


@method
def to_sparse(
    self: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: devices.layout | None = None,
    blocksize: Sequence[int] | None = None,
    dense_dim: int | None = None,
) -> Tensor:
    """Return a sparse tensor of the elements that are not zero, or a sparse tensor in another layout.

    Args:
        sparse_dim: how many of the first dimensions the indices cover. By default all but the last `dense_dim`.
        layout: `sparse_coo`, which is the default, `sparse_csr` or `sparse_csc`.

    Example:
        >>> ef.tensor([0.0, 5.0, 0.0]).to_sparse().indices()
        tensor([[1]])
    """
    layout = COO if layout in (None, COO) else _compressed_layout("to_sparse", layout)
    if blocksize is not None:
        raise NotImplementedError("to_sparse: blocked layouts are not supported.")
    own = len(self._pattern.shape) if isinstance(self, SparseTensor) else None
    dims = sparse_dim if sparse_dim is not None else self.ndim - (dense_dim or 0) if own is None else own
    if not min(1, self.ndim) <= dims <= self.ndim or own not in (None, dims):
        raise RuntimeError(f"to_sparse: a tensor of shape {list(self.shape)} cannot be given {dims} sparse dimensions.")
    if layout is not COO and dims != 2:
        raise NotImplementedError(f"to_sparse: {layout} needs exactly two sparse dimensions, but there are {dims}.")
    if isinstance(self, SparseTensor):
        return self if self.layout is layout else assemble(*entries(self, layout), is_coalesced=True)
    source = self.detach().transpose(0, 1) if layout is CSC else self.detach()
    rows = as_rows(source != 0, dims)
    kept = rows.flatten(1).any(1) if rows.ndim > 1 else rows
    pattern = Pattern.of_keys(layout, self.shape[:dims], kept.nonzero().view(-1)._array())
    if modes.stack.transforms:
        return assemble(pattern, values_at(self, pattern), is_coalesced=True)
    result = assemble(pattern, values_at(self.detach(), pattern), is_coalesced=True)
    made: Tensor = with_gradients(result, (self, lambda grad: grad.to_dense()))
    return made


@method
def to_sparse_coo(self: Tensor) -> Tensor:
    """Return `to_sparse()`."""
    return to_sparse(self)


@method
def to_sparse_csr(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """Return a matrix in compressed sparse rows."""
    return to_sparse(self, layout=CSR, dense_dim=dense_dim)


@method
def to_sparse_csc(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """Return a matrix in compressed sparse columns."""
    return to_sparse(self, layout=CSC, dense_dim=dense_dim)


@rule("to_dense")
def _to_dense(self: SparseTensor, dtype: DType | None = None, *, masked_grad: bool | None = True) -> Tensor:
    if masked_grad is False and self.requires_grad and not self._is_transformed:
        dense: Tensor = with_gradients(unattached(_to_dense(self.detach(), dtype)), (self, lambda grad: grad))  # type: ignore[arg-type]
        return dense
    pattern, stored = self._pattern, stored_values(self)
    rows = stored.new_zeros(math.prod(pattern.shape), *stored.shape[1:]).index_add(0, pattern.positions(), stored)
    return rows.view(self.shape).to(dtype or self.dtype)


@method
def sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    """Return a sparse tensor of this one's elements at the entries of the sparse `mask`, whose values are ignored."""
    if self.shape != _of_layout("sparse_mask", mask).shape:
        raise RuntimeError(f"sparse_mask: the mask has shape {list(mask.shape)}, but the tensor {list(self.shape)}.")
    pattern, _ = entries(mask.detach())  # type: ignore[arg-type]
    picked = values_at(self, pattern)
    return assemble(pattern, picked.clone() if isinstance(self, SparseTensor) else picked, is_coalesced=True)


def rows_with_sparse_gradient(table: Tensor, index: Tensor, rows: Tensor, padding: int | None) -> Tensor:
    """Give `rows`, which are `table[index]` without a history, one in which the table's gradient is sparse."""
    shape, stays_sparse = table.shape, table.is_leaf  # No other operator's derivative takes a sparse gradient.
    places = index.to(dtypes.int64, copy=True)

    def backward(grad: Tensor) -> Tensor:
        used = places
        if padding is not None:
            kept = (places != padding).nonzero().view(-1)
            used, grad = places.index_select(0, kept), grad.index_select(0, kept)
        sparse = assemble(Pattern(COO, shape[:1], [used.unsqueeze(0)]), grad)
        return sparse if stays_sparse else sparse.to_dense()

    linked: Tensor = with_gradients(rows, (table, backward))
    return linked
