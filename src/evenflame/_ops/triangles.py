"""`tril` and `triu`."""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core.operators import operator, ops
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.triangles import keep_triangle
from evenflame._ops.eager import is_eager
from evenflame._ops.fusion import in_one_pass
from evenflame._ops.selection import MASKED_FILL

_FARTHEST_DIAGONAL = 1 << 60


@record
class Triangle(Primitive):
    """For an eager call that needs no gradient. A graph prefers the mask, which it can fuse with its neighbours."""

    upper: bool
    diagonal: int
    differentiable = False

    def infer(self, x: TensorType) -> TensorType:
        if x.ndim < 2:
            raise RuntimeError(f"expected matrices, but got {x}.")
        return x.new()

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        keep_triangle(plan, x, out, self.diagonal, upper=self.upper)


@in_one_pass
def _zero_where_less(input: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return MASKED_FILL(input, left < right, False)


def _triangle(name: str, input: Tensor, diagonal: int) -> Tensor:
    if input.ndim < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, but got shape {list(input.shape)}.")
    is_plain = is_eager(input) and not input._may_be_differentiated() and not input._type.dtype.is_complex
    if is_plain and type(diagonal) is int and abs(diagonal) < _FARTHEST_DIAGONAL:
        return Triangle(name == "triu", diagonal)(input)
    rows, columns = (ops.arange(size, device=input.device) for size in input.shape[-2:])
    edges = rows.unsqueeze(1) + diagonal
    return _zero_where_less(input, *((columns, edges) if name == "triu" else (edges, columns))).contiguous()


@operator(in_place=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above a diagonal of the last two dimensions.

    Args:
        diagonal: 0 is the main one, and positive ones lie above it. It is kept.

    Example:
        >>> ef.ones(3, 3).tril()
        tensor([[1., 0., 0.],
                [1., 1., 0.],
                [1., 1., 1.]])
    """
    return _triangle("tril", input, diagonal)


@operator(in_place=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below a diagonal of the last two dimensions.

    Args:
        diagonal: 0 is the main one, and positive ones lie above it. It is kept.

    Example:
        >>> ef.ones(3, 3).triu()
        tensor([[1., 1., 1.],
                [0., 1., 1.],
                [0., 0., 1.]])
    """
    return _triangle("triu", input, diagonal)
