"""The one primitive behind every matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from evenflame._codegen.builder import Buffer, Plan, Value
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.epilogue import NO_EPILOGUE, Epilogue
from evenflame._kernels.gemm import matmul
from evenflame._kernels.matrices import swapped
from evenflame._ops.pointwise import broadcasting, matching_dim
from evenflame._ops.products.shared import ELEMENTS_AT_ONCE, summed_product


def _add_bias(total: Value, bias: Value) -> Value:
    return total + bias.to(total.element)  # Narrow integers are summed in 32 bits.


@record
class MatMul(Primitive):
    """`left @ right + bias` for matrices whose batch dimensions broadcast. The bias is None, or broadcasts too."""

    caller: str = "matmul"
    """The operator that errors name."""
    transposes_left: bool = False
    transposes_right: bool = False
    takes_epilogue = True

    @property
    def name(self) -> str:
        return self.caller

    def infer(self, left: TensorType, right: TensorType, bias: TensorType | None) -> TensorType:
        if min(left.ndim, right.ndim) < 2:
            raise RuntimeError(f"{self.name}: expected matrices, but got {left} and {right}.")
        for other in (right, bias or right):
            if other.dtype is not left.dtype:
                raise RuntimeError(
                    f"{self.name}: operands must have the same dtype, but got {left.dtype} and {other.dtype}."
                )
        if left.dtype is dtypes.bool:
            raise NotImplementedError(f"{self.name}: not implemented for bools. Convert them with .long().")
        rows, depth = left.shape[-2:][:: -1 if self.transposes_left else 1]
        terms, columns = right.shape[-2:][:: -1 if self.transposes_right else 1]
        if depth != terms:
            raise RuntimeError(
                f"{self.name}: shapes cannot be multiplied ({math.prod(left.shape[:-2]) * rows}x{depth} and "
                f"{terms}x{columns}). {left} gives {depth} terms to each sum, but {right} expects {terms}."
            )
        result = left.new((*broadcast_shape(self.name, left.shape[:-2], right.shape[:-2]), rows, columns))
        if bias and broadcast_shape(self.name, bias.shape, result.shape) != result.shape:
            raise RuntimeError(f"{self.name}: cannot add {bias} to a product of shape {list(result.shape)}.")
        return result

    def lower(
        self,
        plan: Plan,
        left: Buffer,
        right: Buffer,
        bias: Buffer | None,
        *,
        out: Buffer,
        epilogue: Epilogue = NO_EPILOGUE,
        weight_is_constant: bool = False,
    ) -> None:
        """`out` may have any strides. `epilogue` follows the bias, and a constant `right` is packed only once."""
        matmul(
            plan,
            swapped(left) if self.transposes_left else left,
            swapped(right) if self.transposes_right else right,
            out,
            epilogue.after(Epilogue().then(_add_bias, bias)) if bias else epilogue,
            right_is_constant=weight_is_constant,
        )

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        return [1 - at for at in range(2) if needs[at]], ()

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor]:
        left, right, _ = call.operands
        of_left = of_right = None
        if call.needs[0]:
            of_left = _gradient(left, grad, False, right, not self.transposes_right, self.transposes_left)
        if call.needs[1]:
            rows = grad
            if right.ndim == 2 < left.ndim and not self.transposes_left:
                # One matrix served the whole batch, so its gradient is one long product.
                left, rows = left.flatten(0, -2), grad.flatten(0, -2)
            of_right = _gradient(right, left, not self.transposes_left, rows, False, self.transposes_right)
        return of_left, of_right, grad

    def jvp(self, call: Call, of_left: Tensor | None, of_right: Tensor | None, of_bias: Tensor | None) -> Tensor | None:
        left, right, _ = call.operands
        by_left = of_bias if of_left is None else self(of_left, right, of_bias)
        return by_left if of_right is None else self(left, of_right, by_left)

    def batching_rule(self, size: int, mapped: Sequence[bool], *operands: Any) -> Callable[..., Any]:
        call = broadcasting(self, max(x.ndim for x in operands[:2]), mapped, operands)
        if mapped[0] or mapped[1]:
            return call
        # A bias alone cannot make the product larger.
        stacked = (size, *[1] * (operands[1].ndim - operands[0].ndim), *operands[0].shape)
        return lambda left, right, biases: call(left.expand(stacked), right, biases)

    def independent_dims(self, left: TensorType, right: TensorType, bias: TensorType | None) -> list[Axis]:
        shape = self.infer(left, right, bias).shape
        cut = partial(matching_dim, shape)
        rank = len(shape)
        batch = [Axis((cut(left, dim), cut(right, dim), cut(bias, dim)), (rank + dim,)) for dim in range(-rank, -2)]
        rows = Axis((left.ndim - 2 + self.transposes_left, None, cut(bias, -2)), (rank - 2,))
        columns = Axis((None, right.ndim - 1 - self.transposes_right, cut(bias, -1)), (rank - 1,))
        return [*batch, rows, columns]


_PRODUCTS = {(left, right): MatMul("matmul", left, right) for left in (False, True) for right in (False, True)}


def _gradient(
    operand: Tensor, left: Tensor, transposes_left: bool, right: Tensor, transposes_right: bool, transposed: bool
) -> Tensor:
    """The `product` that is an operand's gradient, already summed over the batch if that would take much memory."""
    if left.ndim > 2 or right.ndim > 2:
        size = math.prod(broadcast_shape("matmul", left.shape[:-2], right.shape[:-2])) * math.prod(operand.shape[-2:])
        if type(size) is int and size > 4 * max(
            ELEMENTS_AT_ONCE, *(math.prod(x.shape) for x in (operand, left, right))
        ):
            left, right = left.mT if transposes_left else left, right.mT if transposes_right else right
            return summed_product(*((right.mT, left.mT) if transposed else (left, right)), operand.shape)
    return product(left, transposes_left, right, transposes_right, transposed)


def product(left: Tensor, transposes_left: bool, right: Tensor, transposes_right: bool, transposed: bool) -> Tensor:
    """The product or, if `transposed`, its transpose. Either way the result is contiguous, and no view is made."""
    if transposed:
        return _PRODUCTS[not transposes_right, not transposes_left](right, left, None)
    return _PRODUCTS[transposes_left, transposes_right](left, right, None)
