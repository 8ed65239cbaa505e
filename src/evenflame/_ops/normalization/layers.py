"""Normalisation over the last dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call, Gradients
from evenflame._core.native import remembered
from evenflame._core.operators import function
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import as_sizes
from evenflame._core.tangents import total
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import layer_norm as kernels
from evenflame._ops.normalization.base import check_parameters, second_derivatives, statistic_type


@record
class _OverLastDims(Primitive):
    shape: tuple[int, ...]
    eps: float
    centres: bool
    """False for RMS normalisation, whose mean counts as zero."""

    def dims(self, x: Any) -> range:
        return range(x.ndim - len(self.shape), x.ndim)


@record
class LayerNorm(_OverLastDims):
    """From input, weight and bias to the result, the mean and `1 / sqrt(variance + eps)`."""

    saved_operands = (0, 1)
    saved_outputs = (1, 2)

    @property
    def name(self) -> str:
        return "layer_norm" if self.centres else "rms_norm"

    def infer(self, x: TensorType, weight: TensorType | None, bias: TensorType | None) -> tuple[TensorType, ...]:
        if not self.shape or x.shape[-len(self.shape) :] != self.shape:
            raise RuntimeError(
                f"{self.name}: normalized_shape {list(self.shape)} must be the last dimensions of the input, "
                f"but that has shape {list(x.shape)}."
            )
        check_parameters(self.name, x, self.shape, weight=weight, bias=bias)
        statistic = statistic_type(x, x.shape[: -len(self.shape)] + (1,) * len(self.shape))
        return x.new(), statistic, statistic

    def lower(self, plan: Plan, x: Buffer, weight: Buffer | None, bias: Buffer | None, out: Sequence[Buffer]) -> None:
        result, mean, scale = out
        kernels.layer_norm(plan, x, weight, bias, self.eps, result, (mean, scale), self.dims(x), centres=self.centres)

    def vjp(self, call: Call, grad: Tensor | None, *_: Tensor | None) -> Gradients:
        if grad is None:
            return None, None, None
        fields, operands = (self.shape, self.eps, self.centres), (grad, *call.operands[:2], *call.outputs[1:])
        of_x = LayerNormInputGradient(*fields)(*operands) if call.needs[0] else None
        of_weight, of_bias = LayerNormParameterGradients(*fields)(*operands) if any(call.needs[1:]) else (None, None)
        return of_x, of_weight, of_bias

    def jvp(self, call: Call, of_x: Tensor | None, of_weight: Tensor | None, of_bias: Tensor | None) -> Any:
        (x, weight, _), (_, mean, scale) = call.operands, call.outputs
        by_x = by_weight = None
        if of_x is not None:
            # Before the weight, the Jacobian is symmetric, so the gradient's kernel applies it.
            by_x = LayerNormInputGradient(self.shape, self.eps, self.centres)(of_x, x, None, mean, scale)
            by_x = by_x if weight is None else by_x * weight
        if of_weight is not None:
            by_weight = self(x, of_weight, None)[0]
        return total(by_x, by_weight, of_bias), None, None

    def lifted(self, size: int) -> Primitive:
        return self

    def independent_dims(self, x: TensorType, *parameters: TensorType | None) -> list[Axis]:
        return [Axis((dim, None, None), (dim,) * 3) for dim in range(self.dims(x).start)]


@record
class _Gradient(_OverLastDims):
    """Its operands are the result's gradient, the input, the weight, the mean and the scale."""

    saved_operands = (0, 1, 2)

    def differentiate(self, call: Call, *outer: Tensor | None) -> Gradients:
        grad, x, weight = call.operands[:3]
        # The statistics are worked out again from `x`, and so get no gradient of their own.
        return *second_derivatives(grad, x, weight, outer, self.dims(x), self.eps, self.centres), None, None


@record
class LayerNormInputGradient(_Gradient):
    def infer(self, grad: TensorType, x: TensorType, *others: TensorType | None) -> TensorType:
        return x.new()

    def lower(
        self, plan: Plan, grad: Buffer, x: Buffer, weight: Buffer | None, mean: Buffer, scale: Buffer, out: Buffer
    ) -> None:
        kernels.input_gradient(plan, grad, x, weight, mean if self.centres else None, scale, out, self.dims(x))

    def vjp(self, call: Call, outer: Tensor) -> Gradients:
        return self.differentiate(call, outer, None, None)

    def lifted(self, size: int) -> Primitive:
        return self

    def independent_dims(self, grad: TensorType, *others: TensorType | None) -> list[Axis]:
        return [Axis((dim, dim, None, dim, dim), (dim,)) for dim in range(self.dims(grad).start)]


@record
class LayerNormParameterGradients(_Gradient):
    def infer(self, grad: TensorType, *others: TensorType | None) -> tuple[TensorType, ...]:
        return (statistic_type(grad, self.shape),) * 2

    def lower(
        self, plan: Plan, grad: Buffer, x: Buffer, weight: Buffer | None, mean: Buffer, scale: Buffer, out: Any
    ) -> None:
        kernels.parameter_gradients(plan, grad, x, mean, scale, *out)

    def vjp(self, call: Call, of_weight: Tensor | None, of_bias: Tensor | None) -> Gradients:
        return self.differentiate(call, None, of_weight, of_bias)

    def independent_dims(self, grad: TensorType, x: TensorType, weight: Any, *statistics: TensorType) -> list[Axis]:
        features = enumerate(self.dims(grad))
        return [Axis((dim, dim, None if weight is None else at, None, None), (at, at)) for at, dim in features]

    def part(self, whole_shape: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> Primitive:
        return LayerNormParameterGradients(tuple(shape), self.eps, self.centres)


@remembered
def _primitive(normalized_shape: int | Sequence[int], eps: float, centres: bool) -> LayerNorm:
    return LayerNorm(as_sizes([normalized_shape]), float(eps), centres)


@function
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """Return `(input - mean) / sqrt(variance + eps) * weight + bias`, with statistics over the last dimensions.

    Args:
        normalized_shape: the sizes of the last dimensions, over which the statistics are taken.
        weight: of `normalized_shape`, as `bias` is.

    Example:
        >>> F.layer_norm(ef.tensor([[1.0, 2.0, 3.0]]), (3,))
        tensor([[-1.2247,  0.0000,  1.2247]])
    """
    return _primitive(normalized_shape, eps, True)(input, weight, bias)[0]


@function
def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Return `input / sqrt(mean(input ** 2) + eps) * weight` over the last dimensions.

    `eps` defaults to the machine epsilon of the type that the input is computed in.
    """
    if eps is None:
        eps = 1 / (1 << (52 if input.dtype is dtypes.float64 else 23))
    if weight is not None and weight.dtype is not input.dtype:
        weight = weight.to(dtypes.at_least_float32(input.dtype))
    return _primitive(normalized_shape, eps, False)(input, weight, None)[0]
