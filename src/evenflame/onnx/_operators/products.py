"""Matrix products."""

from __future__ import annotations

import evenflame as ef
from evenflame import Tensor
from evenflame._core.dtypes import at_least_float32
from evenflame._ops.products.primitive import MatMul
from evenflame.onnx._operators.registry import translates

_LINEAR = MatMul("linear")


@translates("MatMul")
def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """ONNX has no `bias`: it is an addition that was recognised after the product."""
    if b.ndim == 2 <= a.ndim and a.is_floating_point() and (bias is None or bias.shape == b.shape[1:]):
        return _LINEAR(a, b, bias)
    return a @ b if bias is None else a @ b + bias


@translates("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    c = None if c is None or beta == 0 else c if beta == 1 else c * beta
    if alpha == 1:
        return matmul(a, b, c).to(a.dtype)
    scaled = (a @ b) * alpha
    return (scaled if c is None else scaled + c).to(a.dtype)


@translates("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return ef.einsum(equation, *inputs).to(inputs[0].dtype)


@translates("Det")
def determinant(x: Tensor) -> Tensor:
    return ef.linalg.det(x.to(at_least_float32(x.dtype))).to(x.dtype)
