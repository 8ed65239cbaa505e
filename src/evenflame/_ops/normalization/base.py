"""What the normalisations share: each is `(x - mean) / sqrt(variance + eps) * weight + bias` over some dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core import dtypes
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.reductions.base import check_floating, widened


def check_parameters(name: str, x: TensorType, shape: Sequence[int], **parameters: TensorType | None) -> None:
    """Parameters have the given shape, and the input's type or the one that it is computed in."""
    check_floating(name, x, NotImplementedError)
    for role, parameter in parameters.items():
        if parameter is None:
            continue
        if parameter.is_number or parameter.shape != tuple(shape):
            raise RuntimeError(
                f"{name}: {role} has shape {list(parameter.shape)}, but input {list(x.shape)} needs {list(shape)}."
            )
        if parameter.dtype not in (x.dtype, dtypes.at_least_float32(x.dtype)):
            raise RuntimeError(f"{name}: the input is {x.dtype}, but {role} is {parameter.dtype}.")


def statistic_type(x: TensorType, shape: Sequence[int]) -> TensorType:
    return x.new(shape, dtypes.at_least_float32(x.dtype))


def second_derivatives(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    outer: Sequence[Tensor | None],
    dims: Sequence[int],
    eps: float,
    centres: bool = True,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Differentiate the backward pass with respect to `grad`, `x` and `weight`. Everything broadcasts to `x`.

    `outer` holds the gradients of its results, which are the gradients of `x`, the weight and the bias.
    """

    def mean(values: Tensor) -> Tensor:
        return values.mean(dims, keepdim=True)

    def centred(values: Tensor) -> Tensor:
        return values - mean(values) if centres else values

    x, grad = widened(x), widened(grad)
    scale = (mean(centred(x) * centred(x)) + eps).rsqrt()
    unit = centred(x) * scale

    def pulled_back(values: Tensor) -> Tensor:
        """Multiply by the Jacobian of `unit`, which is symmetric."""
        return (centred(values) - unit * mean(values * unit)) * scale

    of_x, of_weight, of_bias = (x.new_zeros(()) if part is None else widened(part) for part in outer)
    of_x, weighted = of_x.expand(x.shape), grad if weight is None else grad * weight
    direction, x_grad = pulled_back(of_x), pulled_back(weighted)
    curvature = unit * mean(of_x * x_grad) + direction * mean(weighted * unit) + x_grad * mean(of_x * unit)
    return (
        (direction if weight is None else direction * weight) + of_weight * unit + of_bias,
        pulled_back(of_weight * grad) - curvature * scale,
        None if weight is None else grad * direction,
    )
