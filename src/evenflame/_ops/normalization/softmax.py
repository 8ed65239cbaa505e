"""softmax and its kin."""

from __future__ import annotations

from dataclasses import replace

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.native import remembered
from evenflame._core.operators import operator
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import softmax as kernels
from evenflame._ops.reductions.base import axes_apart_from, check_floating, converted


@record
class _AlongDim(Primitive):
    dim: int
    logarithm: bool

    def infer(self, x: TensorType, *others: TensorType) -> TensorType:
        check_floating("log_softmax" if self.logarithm else "softmax", x, NotImplementedError)
        return x.new()

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        return axes_apart_from([self.dim], operands[0].ndim, len(operands))

    def lifted(self, size: int) -> Primitive:
        return replace(self, dim=self.dim + 1)


@record
class Softmax(_AlongDim):
    saved_outputs = (0,)

    @property
    def name(self) -> str:
        return "log_softmax" if self.logarithm else "softmax"

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        kernels.softmax(plan, x, out, self.dim, logarithm=self.logarithm)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (SoftmaxGradient(self.dim, self.logarithm)(grad, call.outputs[0]),)

    def jvp(self, call: Call, tangent: Tensor) -> Tensor:
        (result,) = call.outputs
        if self.logarithm:
            return tangent - (tangent * result.exp()).sum(self.dim, keepdim=True)
        return SoftmaxGradient(self.dim, logarithm=False)(tangent, result)  # This Jacobian is symmetric.


@record
class SoftmaxGradient(_AlongDim):
    """`result * (grad - sum(grad * result))`, or for the logarithm `grad - exp(result) * sum(grad)`."""

    saved_operands = (0, 1)

    def lower(self, plan: Plan, grad: Buffer, result: Buffer, out: Buffer) -> None:
        kernels.softmax_gradient(plan, grad, result, out, self.dim, logarithm=self.logarithm)

    def vjp(self, call: Call, outer: Tensor) -> tuple[Tensor, Tensor]:
        grad, result = call.operands
        if self.logarithm:
            weighted = outer * result.exp()
            return outer - self._total(weighted), -weighted * self._total(grad)
        return self(outer, result), outer * (grad - self._total(grad * result)) - grad * self._total(outer * result)

    def _total(self, x: Tensor) -> Tensor:
        return x.sum(self.dim, keepdim=True)


@remembered
def _primitive(name: str, dim: int, ndim: int) -> Softmax:
    return Softmax(wrap_dim(name, dim, ndim), logarithm=name == "log_softmax")


def _softmax(name: str, x: Tensor, dim: int) -> Tensor:
    primitive = _primitive(name, dim, x._type.ndim)
    return primitive(x) if x.ndim else primitive(x.unsqueeze(0)).squeeze(0)


@operator
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return `exp(input) / sum(exp(input))` along `dim`.

    Args:
        dim: the dimension that holds the classes.
        dtype: what the input is converted to first.

    Example:
        >>> ef.tensor([0.0, 0.0, 1.0]).softmax(dim=-1)
        tensor([0.2119, 0.2119, 0.5761])
    """
    return _softmax("softmax", converted(input, dtype), dim)


@operator
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return `input - log(sum(exp(input)))` along `dim`.

    Args:
        dim: the dimension that holds the classes.
        dtype: what the input is converted to first.

    Example:
        >>> ef.tensor([0.0, 0.0, 1.0]).log_softmax(dim=-1)
        tensor([-1.5514, -1.5514, -0.5514])
    """
    return _softmax("log_softmax", converted(input, dtype), dim)
