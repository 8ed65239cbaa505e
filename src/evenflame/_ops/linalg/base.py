"""What the operators and primitives of linear algebra share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.assertions import Assert


class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive definite, or cannot be decomposed."""

    __module__ = "evenflame.linalg"


def as_float64(name: str, x: Tensor, *, square: bool = False, like: Tensor | None = None) -> Tensor:
    """Check a batch of matrices, and return it in float64, or complex128 if it is complex."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got {type(x).__name__}.")
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise RuntimeError(f"{name}: expected {'square ' * square}matrices, but got shape {list(x.shape)}.")
    if x.dtype not in (dtypes.float32, dtypes.float64) and not x.dtype.is_complex:
        error = NotImplementedError if x.dtype._has_gradient else RuntimeError
        raise error(f"{name} is implemented for float32, float64 and complex numbers, but got {x.dtype}.")
    if like is not None and x.dtype is not like.dtype:
        raise RuntimeError(f"{name}: the tensors must have one dtype, but got {like.dtype} and {x.dtype}.")
    return x.to(dtypes.complex128 if x.dtype.is_complex else dtypes.float64)


def in_precision_of(A: Tensor, x: Tensor) -> Tensor:
    """For a result that may be real although `A` is complex."""
    return x.to(A.dtype if x.dtype.is_complex else A.dtype.to_real())


def identity_like(x: Tensor, size: int) -> Tensor:
    return ops.eye(size, dtype=x.dtype, device=x.device)


def diagonal_of(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


def or_zeros(grads: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> list[Tensor]:
    return [ops.zeros_like(output) if grad is None else grad for grad, output in zip(grads, outputs, strict=True)]


@record
class AssertFactored(Assert):
    def error(self, position: int) -> Exception:
        return LinAlgError(f"{self.message} (matrix {position} of the batch).")


class PerMatrix(Primitive):
    """Of float64 matrices. Every operand and output starts with the same batch dimensions."""

    def infer(self, x: TensorType, *others: TensorType) -> Any:
        if any(y.ndim < 2 or y.dtype is not dtypes.float64 or y.shape[:-2] != x.shape[:-2] for y in (x, *others)):
            raise RuntimeError(f"{self.name}: expected float64 matrices in one batch, but got {[x, *others]}.")
        if self.is_square and x.shape[-1] != x.shape[-2]:
            raise RuntimeError(f"{self.name}: expected square matrices, but got {x}.")
        return self.results(x, *others)

    is_square = False

    def results(self, *operands: Any, **unused: Any) -> Any:
        raise NotImplementedError

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        outputs = len(inferred) if isinstance(inferred := self.infer(*operands), tuple) else 1
        return [Axis((dim,) * len(operands), (dim,) * outputs) for dim in range(operands[0].ndim - 2)]

    def lifted(self, size: int) -> Primitive:
        return self


def by_column(x: TensorType, rows: int, columns: int) -> TensorType:
    """Matrices in the batch of `x`, laid out as LAPACK's are, and so PyTorch's."""
    return x.new((*x.shape[:-2], rows, columns)).in_order((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
