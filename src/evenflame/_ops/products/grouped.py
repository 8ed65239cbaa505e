"""Products in which groups of rows, columns or terms each have their own matrix, as the experts of a mixture do."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import overridable
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.gemm.grouped import group_edges, matmul_by_groups_of_rows, matmul_by_groups_of_terms
from evenflame._ops.products.matrices import bmm, check_tensors


def bad_end(group: int) -> Exception:
    return RuntimeError(f"grouped_mm: offs[{group}] is below the one before it, or past the end of the matrix.")


class _Grouped(Primitive):
    """A product of `left` and `right`, where `ends` says where each group ends."""

    can_fail = True

    def _check(self, left: TensorType, right: TensorType, ends: TensorType, right_ndim: int) -> None:
        if (left.ndim, right.ndim) != (2, right_ndim) or left.shape[1] != right.shape[-2]:
            raise RuntimeError(f"grouped_mm: shapes cannot be multiplied: {left} and {right}.")
        if left.dtype is not right.dtype or not left.dtype.is_floating_point:
            raise RuntimeError(f"grouped_mm: expected floats of one dtype, but got {left} and {right}.")
        if ends.dtype is not dtypes.int32 or ends.ndim != 1:
            raise RuntimeError(f"grouped_mm: offs must be a vector of int32, but is {ends}.")

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        return [*(1 - at for at in range(2) if needs[at]), 2], ()

    def jvp(self, call: Call, of_left: Tensor | None, of_right: Tensor | None, _: None) -> Tensor | None:
        left, right, ends = call.operands
        by_left = None if of_left is None else self(of_left, right, ends)
        if of_right is None:
            return by_left
        by_right: Tensor = self(left, of_right, ends)
        return by_right if by_left is None else by_left + by_right


@record
class GroupedRowsMatMul(_Grouped):
    """Each group of the rows of `left` times its own matrix of `right`. Rows after the last group give zeros."""

    def infer(self, left: TensorType, right: TensorType, ends: TensorType) -> TensorType:
        self._check(left, right, ends, right_ndim=3)
        if ends.shape[0] != right.shape[0]:
            raise RuntimeError(f"grouped_mm: offs has {ends.shape[0]} groups, but there are {right.shape[0]} matrices.")
        return left.new((left.shape[0], right.shape[2]))

    def lower(self, plan: Plan, left: Buffer, right: Buffer, ends: Buffer, *, out: Buffer) -> None:
        matmul_by_groups_of_rows(plan, left, right, group_edges(plan, ends, left.shape[0], bad_end), out)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        left, right, ends = call.operands
        of_left = self(grad, right.mT, ends) if call.needs[0] else None
        return of_left, GroupedTermsMatMul()(left.T, grad, ends) if call.needs[1] else None, None

    def independent_dims(self, left: TensorType, right: TensorType, ends: TensorType) -> list[Axis]:
        return [Axis((None, 2, None), (1,))]


@record
class GroupedTermsMatMul(_Grouped):
    """A batch with one product for each group of the terms."""

    def infer(self, left: TensorType, right: TensorType, ends: TensorType) -> TensorType:
        self._check(left, right, ends, right_ndim=2)
        return left.new((ends.shape[0], left.shape[0], right.shape[1]))

    def lower(self, plan: Plan, left: Buffer, right: Buffer, ends: Buffer, *, out: Buffer) -> None:
        matmul_by_groups_of_terms(plan, left, right, group_edges(plan, ends, left.shape[1], bad_end), out)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        left, right, ends = call.operands
        of_left = GroupedRowsMatMul()(right, grad.mT, ends).T if call.needs[0] else None
        return of_left, GroupedRowsMatMul()(left.T, grad, ends) if call.needs[1] else None, None

    def independent_dims(self, left: TensorType, right: TensorType, ends: TensorType) -> list[Axis]:
        return [Axis((0, None, None), (1,)), Axis((None, 1, None), (2,))]


@overridable
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Multiply groups of different sizes, each by its own matrix. Each product has the bits of `mm`.

    Args:
        offs: where each group ends, as int32, unless both operands are batches. Rows or columns that lie after the
            last group give zeros.
        bias: must be None, as in PyTorch.
        out_dtype: None, or the operands' dtype.

    Shape:
        `(n, k)` times `(g, k, m)` groups the rows, and `(g, n, k)` times `(k, m)` the columns. Both give `(n, m)`.
        `(n, k)` times `(k, m)` groups the terms, and like `(g, n, k)` times `(g, k, m)` gives `(g, n, m)`.

    Example:
        >>> experts = ef.tensor([[[2.0]], [[10.0]]])
        >>> F.grouped_mm(ef.ones(3, 1), experts, offs=ef.tensor([1, 3], dtype=ef.int32)).flatten()
        tensor([ 2., 10., 10.])
    """
    check_tensors("grouped_mm", mat_a, mat_b)
    if bias is not None or out_dtype not in (None, mat_a.dtype):
        raise RuntimeError("grouped_mm: a bias is not supported, nor an out_dtype other than the operands'.")
    ranks = mat_a.ndim, mat_b.ndim
    if not {*ranks} <= {2, 3} or mat_a.shape[-1] != mat_b.shape[-2] or not mat_a.is_floating_point():
        raise RuntimeError(f"grouped_mm: cannot multiply {mat_a._type} by {mat_b._type}.")
    if (offs is None) != (ranks == (3, 3)):
        raise RuntimeError("grouped_mm: offs is needed if an operand has two dimensions, and only then.")
    if offs is None:
        return bmm(mat_a, mat_b)
    check_tensors("grouped_mm", offs)
    if ranks == (2, 2):
        return GroupedTermsMatMul()(mat_a, mat_b, offs)
    if ranks == (3, 2):
        return GroupedRowsMatMul()(mat_b.T, mat_a.mT, offs).T.contiguous()
    return GroupedRowsMatMul()(mat_a, mat_b, offs)
