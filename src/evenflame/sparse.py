"""Products, sums and softmax of sparse tensors, whose gradients are found at the entries alone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ContextDecorator

from evenflame._core.dtypes import dtype as DType
from evenflame._core.tensor import Tensor
from evenflame._ops.sparse import arithmetic, products
from evenflame._ops.sparse.construction import Invariants
from evenflame._ops.sparse.pattern import CSR
from evenflame._ops.sparse.tensor import SparseTensor, assemble, entries

__all__ = ["addmm", "check_sparse_tensor_invariants", "log_softmax", "mm", "sampled_addmm", "softmax", "sum"]


def mm(mat1: Tensor, mat2: Tensor, reduce: str | None = None) -> Tensor:
    """Return the product of two matrices, which is sparse if both are.

    Args:
        mat1: `(n, k)`, usually sparse.
        mat2: `(k, m)`.
        reduce: "sum", "mean", "amax" or "amin" of the products in each row, for a sparse `mat1` and a dense `mat2`.

    Example:
        >>> adjacency = ef.tensor([[0.0, 1.0], [1.0, 1.0]]).to_sparse_csr()
        >>> ef.sparse.mm(adjacency, ef.tensor([[2.0], [4.0]]), "mean")
        tensor([[4.],
                [3.]])
    """
    return products.sparse_mm(mat1, mat2) if reduce is None else products.reduced_mm(mat1, mat2, reduce)


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * mat + alpha * mm(mat1, mat2)`."""
    return products.scaled_sum(mat, products.sparse_mm(mat1, mat2), beta, alpha)


def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * mat1 @ mat2` at the entries of the CSR matrix `input`, computing no others."""
    if not isinstance(input, SparseTensor) or input.layout is not CSR or input.dense_dim():
        raise RuntimeError(f"sampled_addmm: input must be a sparse_csr matrix, but is {input.layout}.")
    if mat1.ndim != 2 or mat2.ndim != 2 or input.shape != (mat1.shape[0], mat2.shape[1]):
        raise RuntimeError(f"sampled_addmm: {mat1._type} times {mat2._type} does not have shape {list(input.shape)}.")
    pattern, values = entries(input)
    sampled = products.SAMPLED_PRODUCT(*pattern.arrays, mat1, mat2.t())
    return assemble(pattern, products.scaled_sum(values, sampled, beta, alpha), is_coalesced=True)


def sum(input: Tensor, dim: int | Sequence[int] | None = None, dtype: DType | None = None) -> Tensor:
    """Return the sum over `dim`, which is dense if no sparse dimension is left."""
    if not isinstance(input, SparseTensor):
        raise NotImplementedError(f"sparse.sum: expected a sparse tensor, but got a {input.layout} one.")
    return arithmetic.sparse_sum(input, dim, dtype=dtype)


def softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the softmax of the entries along `dim`. Other elements count as -inf, and so stay zero."""
    return arithmetic.sparse_softmax("sparse.softmax", input, dim, dtype, takes_log=False)


def log_softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of `softmax` at the entries."""
    return arithmetic.sparse_softmax("sparse.log_softmax", input, dim, dtype, takes_log=True)


class check_sparse_tensor_invariants(ContextDecorator):
    """Have constructors verify that indices are sorted where that is claimed. Their bounds are always checked."""

    def __init__(self, enable: bool = True) -> None:
        self.state = enable
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(Invariants.are_checked)
        Invariants.are_checked = self.state

    def __exit__(self, *exception: object) -> None:
        Invariants.are_checked = self._outer.pop()

    @staticmethod
    def is_enabled() -> bool:
        return Invariants.are_checked

    @staticmethod
    def enable() -> None:
        Invariants.are_checked = True

    @staticmethod
    def disable() -> None:
        Invariants.are_checked = False
