"""Convolutions, products and activations that ONNX Runtime has fused. Our compiler fuses the parts again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame import Tensor
from evenflame.nn import functional as F
from evenflame.onnx._operators import retired
from evenflame.onnx._operators.convolution import conv
from evenflame.onnx._operators.elementwise import swish
from evenflame.onnx._operators.products import gemm, matmul
from evenflame.onnx._operators.registry import TRANSLATIONS, choice, extension

_STANDARD_ACTIVATIONS = (
    *("Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu"),
    *("Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
)
_ACTIVATIONS = {op: TRANSLATIONS[op].function for op in _STANDARD_ACTIVATIONS} | {
    "ParametricSoftplus": retired.parametric_softplus,
    "ScaledTanh": retired.scaled_tanh,
}


def _has_known_activation(node: Any) -> bool:
    return all(
        x.s.decode(errors="replace") in (*_ACTIVATIONS, "Clip") for x in node.attribute if x.name == "activation"
    )


@extension("com.microsoft.FusedConv", accepts=_has_known_activation)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    y = conv(x, weight, bias, **window)
    if residual is not None:
        y = y + residual
    if activation == "Clip":
        return y.clamp(*activation_params)
    if not activation:
        return y
    parameters = dict(zip(("alpha", "beta"), activation_params, strict=False))
    return choice("activation", activation, _ACTIVATIONS)(y, **parameters)


@extension("com.microsoft.FusedGemm", accepts=_has_known_activation)
def fused_gemm(a: Tensor, b: Tensor, c: Tensor | None = None, *, activation: str, **attributes: Any) -> Tensor:
    prefixed = [name for name in attributes if name.startswith("activation_")]
    parameters = {name.removeprefix("activation_"): attributes.pop(name) for name in prefixed}
    return choice("activation", activation, _ACTIVATIONS)(gemm(a, b, c, **attributes), **parameters)


def _transposed(x: Tensor, matrix: int, batch: int) -> Tensor:
    """With `batch`, the matrix's rows come first, before the batch dimensions."""
    if x.ndim < 2:
        return x
    x = x.movedim(0, -2) if batch else x
    return x.mT if matrix else x


@extension("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    product = matmul(_transposed(a, transA, transBatchA), _transposed(b, transB, transBatchB))
    return product if alpha == 1 else product * alpha


@extension("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(x if bias is None else x + bias)


@extension("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(x if bias is None else x + bias, approximate="tanh")


@extension("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)
