"""The lengths of vectors, and what is built from them."""

from __future__ import annotations

import math

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import function, operator, overridable
from evenflame._core.shapes import Dims, broadcast_shape, wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._kernels.statistics import euclidean_norm
from evenflame._ops.reductions.base import Reduction, check_floating, converted, reduced_dims, widened
from evenflame._ops.reductions.fused import sum_in_one_pass
from evenflame._ops.reductions.statistics import over_nonzero


@record
class EuclideanNorm(Reduction):
    saved_operands = saved_outputs = (0,)

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        euclidean_norm(plan, x, self.aligned_buffer(out, x.shape), self.dims)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        (x,), (length,) = call.operands, call.outputs
        return (self.aligned(grad, x.shape) * over_nonzero(x, self.aligned(length, x.shape)),)


def _power(x: Tensor, exponent: float) -> Tensor:
    """A power of `x >= 0` whose gradient is 0, not infinite, where `x` is 0."""
    at_zero = x == 0
    return x.masked_fill(at_zero, 1).pow(exponent).masked_fill(at_zero, 0 if exponent > 0 else math.inf)


def _magnitudes(x: Tensor) -> Tensor:
    return x.abs()


def _length(name: str, x: Tensor, order: float, dim: Dims, keepdim: bool) -> Tensor:
    dims, x = reduced_dims(name, x, dim), x.abs() if x.is_complex() else x
    check_floating(name, x)
    if order == 2:
        return EuclideanNorm(dims, keepdim)(x)
    if (order < 0 or order == math.inf) and any(x.shape[at] == 0 for at in dims):
        raise RuntimeError(f"{name}: the norm of order {order} is not defined for the empty shape {list(x.shape)}.")
    if order == 0:
        return x.sign().abs().masked_fill(x != x, 1).sum(dims, keepdim)
    if order == 1:
        return sum_in_one_pass(_magnitudes, (x,), dims, keepdim)
    if math.isinf(order):
        return x.abs().amax(dims, keepdim) if order > 0 else x.abs().amin(dims, keepdim)
    return _power(_power(widened(x).abs(), order).sum(dims, keepdim), 1 / order).to(x.dtype)


@overridable
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return `sum(abs(x) ** ord) ** (1 / ord)` along `dim`, or its limit. An `ord` of 0 counts nonzero elements."""
    check_floating("vector_norm", x.real)
    if dtype is not None and dtypes.promote_types(x.dtype, dtype) is not dtype:
        raise RuntimeError(f"vector_norm: {x.dtype} cannot become {dtype} without narrowing.")
    result = _length("vector_norm", converted(x, dtype), ord, dim, keepdim)
    return result if out is None else out._receive("vector_norm", result, resize=True)


@operator
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """Return the norm of order `p` of the elements along `dim`, taken as one vector. "fro" means 2.

    Args:
        p: the order: a number, `inf`, "fro" or "nuc".
        dim: one or several dimensions, by default all.
        keepdim: keep those in the result, with size 1.

    Example:
        >>> ef.tensor([[3.0, 4.0], [0.0, 1.0]]).norm(dim=1)
        tensor([5., 1.])
    """
    if p == "nuc":
        from evenflame._ops.reductions.matrix_norms import matrix_norm  # It is built on this module.

        return matrix_norm(input, p, reduced_dims("norm", input, dim), keepdim, dtype=dtype)
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number or 'fro', but got {p!r}.")
    return _length("norm", converted(input, dtype), 2 if p is None or isinstance(p, str) else p, dim, keepdim)


@overridable
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """Divide each vector along `dim` by its norm, or by `eps` if that is greater.

    Args:
        p: the order of the norm.

    Example:
        >>> F.normalize(ef.tensor([[3.0, 4.0]]))
        tensor([[0.6000, 0.8000]])
    """
    x = widened(input)
    result = (x / _length("normalize", x, p, dim, True).clamp_min(eps)).to(input.dtype)
    return result if out is None else out._receive("normalize", result, resize=True)


@function
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors along `dim`. A norm below `eps` counts as `eps`.

    Example:
        >>> F.cosine_similarity(ef.tensor([[3.0, 4.0]]), ef.tensor([[1.0, 0.0]]))
        tensor([0.6000])
    """
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps must not be negative, but got {eps}.")
    dtype, shape = dtypes.promote_types(x1.dtype, x2.dtype), broadcast_shape("cosine_similarity", x1.shape, x2.shape)
    first, second = (normalize(widened(x.to(dtype)).expand(shape), 2, dim, eps) for x in (x1, x2))
    return (first * second).sum(dim).to(dtype)


@function
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """Return the norm of `x1 - x2 + eps` along the last dimension."""
    return _length("pairwise_distance", x1 - x2 + eps, p, -1, keepdim)


@operator
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """Return the norm of `input - other`, taken as one vector."""
    return _length("dist", input - other, p, None, False)


@operator(in_place=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose norm is over `maxnorm`."""
    if p <= 0 or maxnorm < 0 or input.ndim < 2:
        raise RuntimeError(
            f"renorm: needs p > 0, maxnorm >= 0 and 2 dimensions, but got {p}, {maxnorm}, {input._type}."
        )
    x, kept = widened(input), wrap_dim("renorm", dim, input.ndim)
    lengths = _length("renorm", x, p, [at for at in range(x.ndim) if at != kept], True)
    return (x * (maxnorm / (lengths + 1e-7)).where(lengths > maxnorm, 1)).to(input.dtype)
