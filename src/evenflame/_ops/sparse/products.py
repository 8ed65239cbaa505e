"""Products that have a sparse matrix as a factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call, unattached
from evenflame._core.modes import modes
from evenflame._core.operators import function, ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import sparse as kernels
from evenflame._ops.sparse.pattern import COO, CSC, CSR, Pattern
from evenflame._ops.sparse.structure import expanded_ranges
from evenflame._ops.sparse.tensor import SparseTensor, assemble, entries, rule, unsupported, with_gradients


def _check_rows(name: str, offsets: TensorType, columns: TensorType, count: int) -> None:
    are_indices = all(x.ndim == 1 and x.dtype in (dtypes.int32, dtypes.int64) for x in (offsets, columns))
    if not are_indices or offsets.numel != count + 1:
        raise RuntimeError(f"{name}: {offsets} and {columns} are not the indices of a matrix of {count} rows.")


def _check_factors(name: str, left: TensorType, right: TensorType) -> None:
    if left.dtype is not right.dtype:
        raise RuntimeError(f"{name}: operands must have the same dtype, but got {left.dtype} and {right.dtype}.")
    if left.dtype is dtypes.bool:
        raise NotImplementedError(f"{name}: not implemented for bools. Convert them with .long().")


@record
class SparseMatMul(Primitive):
    """`matrix @ dense`, for a matrix of `shape` that is given in compressed sparse rows, or else its transpose's."""

    shape: tuple[int, int]
    transposes: bool = False

    @property
    def name(self) -> str:
        return "sparse_mm"

    def infer(self, offsets: TensorType, columns: TensorType, values: TensorType, dense: TensorType) -> TensorType:
        _check_rows(self.name, offsets, columns, self.shape[0])
        _check_factors(self.name, values, dense)
        rows, terms = self.shape[::-1] if self.transposes else self.shape
        if values.shape != columns.shape or dense.ndim != 2 or dense.shape[0] != terms:
            raise RuntimeError(f"{self.name}: shapes cannot be multiplied ({rows}x{terms} and {list(dense.shape)}).")
        return dense.new((rows, dense.shape[1]))

    def lower(
        self, plan: Plan, offsets: Buffer, columns: Buffer, values: Buffer, dense: Buffer, *, out: Buffer
    ) -> None:
        (kernels.transposed_spmm if self.transposes else kernels.spmm)(plan, offsets, columns, values, dense, out)

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        return [0, 1, *[3] * needs[2], *[2] * needs[3]], ()

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor | None, ...]:
        offsets, columns, values, dense = call.operands
        factors = (dense, grad) if self.transposes else (grad, dense)
        for_values = SAMPLED_PRODUCT(offsets, columns, *factors) if call.needs[2] else None
        transposed = SparseMatMul(self.shape, not self.transposes)
        return None, None, for_values, transposed(offsets, columns, values, grad) if call.needs[3] else None

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        return [Axis((None, None, None, 1), (1,))]


@record
class SampledMatMul(Primitive):
    """The elements of `left @ right.T` at the entries of a matrix in compressed sparse rows (SDDMM)."""

    saved_operands = (0, 1, 2, 3)

    @property
    def name(self) -> str:
        return "sampled_mm"

    def infer(self, offsets: TensorType, columns: TensorType, left: TensorType, right: TensorType) -> TensorType:
        if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[1]:
            raise RuntimeError(f"{self.name}: the rows of {left} and {right} cannot be multiplied.")
        _check_rows(self.name, offsets, columns, left.shape[0])
        _check_factors(self.name, left, right)
        return left.new(columns.shape)

    def lower(self, plan: Plan, offsets: Buffer, columns: Buffer, left: Buffer, right: Buffer, *, out: Buffer) -> None:
        kernels.sddmm(plan, offsets, columns, left, right, out)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor | None, ...]:
        offsets, columns, left, right = call.operands
        shape = len(left), len(right)
        for_left = SparseMatMul(shape)(offsets, columns, grad, right) if call.needs[2] else None
        return None, None, for_left, SparseMatMul(shape, True)(offsets, columns, grad, left) if call.needs[3] else None


SAMPLED_PRODUCT = SampledMatMul()


def _times_dense(matrix: SparseTensor, dense: Tensor) -> Tensor:
    pattern, values = entries(matrix, CSC if matrix.layout is CSC else CSR)
    rows, columns = matrix.shape
    product = SparseMatMul((columns, rows), True) if pattern.layout is CSC else SparseMatMul((rows, columns))
    if values.is_complex():
        if dense.dtype is not values.dtype:
            raise RuntimeError(f"mm: operands must have the same dtype, but got {values.dtype} and {dense.dtype}.")
        (a, b), (c, d) = (
            [product(*pattern.arrays, x, y) for y in (dense.real, dense.imag)] for x in (values.real, values.imag)
        )
        return ops.complex(a - d, b + c)
    return product(*pattern.arrays, values, dense)


def _times_sparse(left: SparseTensor, right: SparseTensor) -> Tensor:
    _check_factors("mm", left._type, right._type)
    (first, x), (second, y) = entries(left, CSR), entries(right, CSR)
    (rows, terms), offsets = first.coordinates(), second.arrays[0].long()
    partners, owners = expanded_ranges(offsets[terms], offsets.diff()[terms])
    places = ops.stack([rows[owners], second.coordinates()[1][partners]])
    products = x.index_select(0, owners) * y.index_select(0, partners)
    unmerged = assemble(Pattern(COO, (left.shape[0], right.shape[1]), [places]), products)
    return assemble(*entries(unmerged, COO if left.layout is COO else CSR), is_coalesced=True)


def _check_matrices(name: str, left: Tensor, right: Tensor) -> None:
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        raise RuntimeError(f"{name}: shapes cannot be multiplied ({list(left.shape)} and {list(right.shape)}).")
    for x in (left, right):
        if isinstance(x, SparseTensor) and x.dense_dim():
            raise unsupported(name, x, " that have dense dimensions")


def sparse_mm(left: Tensor, right: Tensor) -> Tensor:
    """The product of two matrices in any layouts. A sparse one's gradient is found at its entries alone."""
    _check_matrices("mm", left, right)
    if isinstance(left, SparseTensor):
        return _times_sparse(left, right) if isinstance(right, SparseTensor) else _times_dense(left, right)
    return sparse_mm(right.t(), left.t()).t().contiguous() if isinstance(right, SparseTensor) else left @ right


def reduced_mm(matrix: Tensor, dense: Tensor, reduce: str) -> Tensor:
    """As `sparse_mm`, with the "mean", "amax" or "amin" of each row's products in place of their sum."""
    _check_matrices("mm", matrix, dense)
    if not isinstance(matrix, SparseTensor) or isinstance(dense, SparseTensor):
        raise NotImplementedError("mm: reduce needs a sparse matrix and then a dense one.")
    if reduce not in ("sum", "mean", "amax", "amin", "max", "min"):
        raise RuntimeError(f"mm: reduce must be 'sum', 'mean', 'amax' or 'amin', but got {reduce!r}.")
    if reduce == "sum":
        return _times_dense(matrix, dense)
    pattern, values = entries(matrix, CSR)
    if reduce == "mean":
        return _times_dense(matrix, dense) / pattern.arrays[0].diff().clamp_min(1).unsqueeze(1)
    rows, columns = pattern.coordinates()
    products = dense.index_select(0, columns) * values.unsqueeze(1)
    empty = dense.new_zeros(len(matrix), dense.shape[1])
    return empty.index_reduce(0, rows, products, f"a{reduce[-3:]}", include_self=False)


@rule("mm")
def _mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Unlike `sparse.mm`, this gives a sparse leaf its whole gradient, as PyTorch does."""
    is_left_sparse = isinstance(input, SparseTensor)
    sparse, dense = (input, mat2) if is_left_sparse else (mat2, input)
    is_learnt = modes.grad and sparse.requires_grad and sparse.is_leaf
    if isinstance(dense, SparseTensor) or not is_learnt or modes.stack.transforms:
        return sparse_mm(input, mat2)
    product = sparse_mm(sparse.detach(), dense) if is_left_sparse else sparse_mm(dense, sparse.detach())
    other = dense.clone()

    def whole_gradient(grad: Tensor) -> Tensor:
        return grad @ other.mH if is_left_sparse else other.mH @ grad

    result: Tensor = with_gradients(unattached(product), (product, lambda grad: grad), (sparse, whole_gradient))
    return result


@function
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return `mm`, under its older name for a sparse matrix and a dense one."""
    return input.mm(mat2)


@function
def dsmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return `mm`, under its older name for a sparse matrix and a dense one."""
    return input.mm(mat2)


@rule("mv")
def _mv(input: Tensor, vec: Tensor) -> Tensor:
    return _mm(input, vec.to_dense().unsqueeze(1)).squeeze(1)


@rule("bmm")
def _bmm(input: Tensor, mat2: Tensor) -> Tensor:
    if input.ndim != 3 or mat2.ndim != 3 or len(input) != len(mat2) or input.shape[2] != mat2.shape[1]:
        raise RuntimeError(f"bmm: shapes cannot be multiplied ({list(input.shape)} and {list(mat2.shape)}).")
    if isinstance(mat2, SparseTensor) or not isinstance(input, SparseTensor) or input.dense_dim():
        raise NotImplementedError("bmm: only a sparse_coo tensor times a dense one is supported.")
    # One product, with the matrices along a diagonal.
    (batch, rows, terms), (pattern, values) = input.shape, entries(input)
    which, row, column = pattern.coordinates()
    diagonal = Pattern(COO, (batch * rows, batch * terms), [ops.stack([which * rows + row, which * terms + column])])
    return sparse_mm(assemble(diagonal, values), mat2.flatten(0, 1)).unflatten(0, (batch, rows))


@rule("matmul")
def _matmul(input: Tensor, other: Tensor) -> Tensor:
    if input.ndim == other.ndim == 2:
        return _mm(input, other)
    if input.ndim == 2 and isinstance(input, SparseTensor) and not isinstance(other, SparseTensor) and other.ndim:
        if other.ndim == 1:
            return _mv(input, other)
        columns = other.movedim(-2, 0)
        return _mm(input, columns.flatten(1)).unflatten(1, columns.shape[1:]).movedim(0, -2)
    if other.ndim == 2 and not isinstance(input, SparseTensor) and input.ndim:
        rows = input.unsqueeze(0).flatten(0, -2)
        return _mm(rows, other).view(*input.shape[:-1], other.shape[1])
    return _bmm(input, other)


def scaled_sum(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    """`beta * input + alpha * product`, in which a `beta` of 0 hides even a NaN."""
    scaled = product if alpha == 1 else product * alpha
    return scaled if beta == 0 else scaled + (input if beta == 1 else input * beta)


@rule("addmm")
def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return scaled_sum(input, mat1.mm(mat2), beta, alpha)


@rule("linear")
def _linear(input: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    product = input.matmul(weight.t())
    return product if bias is None else product + bias
