"""The gradient of a matrix that several products of a batch share: the sum of their gradients, in little memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame._codegen.builder import Buffer, Plan, Scalar, Value
from evenflame._codegen.records import record
from evenflame._core.operators import ops
from evenflame._core.primitive import Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.lines import SUM
from evenflame._kernels.reductions import reduce
from evenflame._ops.eager import is_eager

ELEMENTS_AT_ONCE = 1 << 19
_FEWEST_ROWS = 12


@record
class _RoundedProduct:
    element: Scalar

    def __call__(self, x: Value, y: Value) -> Value:
        return (x * y).to(self.element)


@record
class SumOfProducts(Primitive):
    """`(x * y).sum(dims, keepdim=True)`, without the products in memory."""

    dims: tuple[int, ...]
    differentiable = False

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        if x.shape != y.shape or x.dtype is not y.dtype or not self.dims or not set(self.dims) <= set(range(x.ndim)):
            raise RuntimeError(f"cannot sum the products of {x} and {y} over {self.dims}.")
        return x.new([1 if dim in self.dims else size for dim, size in enumerate(x.shape)])

    def lower(self, plan: Plan, x: Buffer, y: Buffer, *, out: Buffer) -> None:
        reduce(plan, SUM, [out], [x, y], self.dims, _RoundedProduct(out.element))


def summed_product(left: Tensor, right: Tensor, shape: Sequence[int]) -> Tensor:
    """`(left @ right).sum_to_size(shape)`, in bits. It goes by bands of rows."""
    batch = broadcast_shape("matmul", left.shape[:-2], right.shape[:-2])
    whole = (*batch, *shape[-2:])
    if left.shape[-1] == 1 and is_eager(left, right) and not any(x._may_be_differentiated() for x in (left, right)):
        kept = (1,) * (len(whole) - len(shape)) + tuple(shape)
        dims = tuple(dim for dim, size in enumerate(kept) if size != whole[dim] or dim < len(whole) - len(shape))
        return SumOfProducts(dims)(right.contiguous().expand(whole), left.expand(whole)).view(shape)
    rows = max(ELEMENTS_AT_ONCE * shape[-2] // math.prod(whole), _FEWEST_ROWS)
    bands = left.split(rows, -2)
    return ops.cat([(band @ right).sum_to_size(*shape[:-2], band.shape[-2], shape[-1]) for band in bands], -2)
