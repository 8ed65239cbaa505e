"""Reductions and normalisations that see only the elements where `mask` holds. The others may be anything."""

from __future__ import annotations

import math
from typing import Any

from evenflame import linalg
from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.operators import ops
from evenflame._core.shapes import Dims
from evenflame._core.tensor import Tensor
from evenflame._ops.assertions import Assert
from evenflame._ops.reductions.base import check_floating, converted, reduced_dims, widened

__all__ = [
    "amax",
    "amin",
    "argmax",
    "argmin",
    "cumprod",
    "cumsum",
    "log_softmax",
    "logaddexp",
    "logsumexp",
    "mean",
    "median",
    "norm",
    "normalize",
    "prod",
    "softmax",
    "softmin",
    "std",
    "sum",
    "var",
]


def _filled(input: Tensor, mask: Tensor | None, neutral: Any) -> Tensor:
    """`input` with what changes no result wherever it is hidden. An infinity stands for the type's own limit."""
    if mask is None:
        return input
    if neutral in (math.inf, -math.inf):
        scalar = input.real.dtype._scalar
        neutral = scalar.highest if neutral > 0 else scalar.lowest
    return input.masked_fill(mask.expand(input.shape).logical_not(), neutral)


def _count(input: Tensor, dim: Dims, keepdim: bool, mask: Tensor | None) -> Tensor:
    return (
        (input.new_ones((), dtype=dtypes.bool) if mask is None else mask.bool()).expand(input.shape).sum(dim, keepdim)
    )


def _reduction(name: str, neutral: float) -> Any:
    def reduce(
        input: Tensor,
        dim: Dims = None,
        *,
        keepdim: bool = False,
        dtype: DType | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        result = _filled(input if name.startswith("arg") else converted(input, dtype), mask, neutral)
        if name == "prod":  # It takes one dimension at a time.
            dims = reduced_dims(name, input, dim)
            for at in reversed(dims or (0,)):
                result = result.prod(at, keepdim, dtype=dtype)
            return result
        # As in PyTorch, even positions have the input's dtype. Only sums and products of integers widen.
        return converted(getattr(result, name)(dim, keepdim), dtype or (None if name == "sum" else input.dtype))

    reduce.__name__ = reduce.__qualname__ = name
    reduce.__doc__ = f"Return `{name}` of the elements where `mask` holds."
    return reduce


def _along_a_line(name: str, neutral: float) -> Any:
    def transform(input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None) -> Tensor:
        return getattr(_filled(input, mask, neutral), name)(dim, dtype=dtype or input.dtype)

    transform.__name__ = transform.__qualname__ = name
    transform.__doc__ = f"Return `{name}` along `dim`, to which only the elements where `mask` holds contribute."
    return transform


sum, prod = _reduction("sum", 0), _reduction("prod", 1)
amax, amin = _reduction("amax", -math.inf), _reduction("amin", math.inf)
argmax, argmin = _reduction("argmax", -math.inf), _reduction("argmin", math.inf)
cumsum, cumprod = _along_a_line("cumsum", 0), _along_a_line("cumprod", 1)
softmax, log_softmax = _along_a_line("softmax", -math.inf), _along_a_line("log_softmax", -math.inf)


def softmin(input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None) -> Tensor:
    """Return `softmax` of the negated elements where `mask` holds."""
    return softmax(-input, dim, dtype=dtype, mask=mask)


def logsumexp(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """Return `logsumexp` of the elements where `mask` holds."""
    return (
        _filled(input, mask, -math.inf)
        .logsumexp(reduced_dims("logsumexp", input, dim), keepdim)
        .to(dtype or input.dtype)
    )


def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: DType | None = None,
    input_mask: Tensor | None = None,
    other_mask: Tensor | None = None,
) -> Tensor:
    """Return `logaddexp`, in which a hidden element adds nothing."""
    terms = _filled(input, input_mask, -math.inf), _filled(other, other_mask, -math.inf)
    return ops.logaddexp(*terms).to(dtype or input.dtype)


def mean(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """Return the mean of the elements where `mask` holds, or NaN if there are none."""
    x = converted(input, dtype)
    check_floating("mean", x.real, ValueError)
    return (sum(widened(x), dim, keepdim=keepdim, mask=mask) / _count(x, dim, keepdim, mask)).to(x.dtype)


def median(
    input: Tensor, dim: int = -1, *, keepdim: bool = False, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """Return the lower median of the elements where `mask` holds."""
    x = converted(input, dtype)
    found = _filled(x if x.is_floating_point() else x.double(), mask, math.nan).nanmedian(dim, keepdim)
    if x.is_floating_point():
        return found.values
    Assert("median: a line of integers is hidden entirely, and cannot give NaN.")(~found.values.isnan())
    return found.values.to(x.dtype)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Return the variance of the elements where `mask` holds."""
    if unbiased is not None and correction is not None:
        raise ValueError("var: give unbiased or correction, not both.")
    lost = correction if correction is not None else unbiased is None or unbiased
    result_dtype = dtype or (input.dtype if input.is_floating_point() else dtypes.float32)
    x = widened(input.to(result_dtype))
    squares = _filled(x - mean(x, dim, keepdim=True, mask=mask), mask, 0).square().sum(dim, keepdim)
    return (squares / (_count(x, dim, keepdim, mask).to(x.dtype) - float(lost)).clamp_min(0)).to(result_dtype)


def std(input: Tensor, dim: Dims = None, unbiased: bool | None = None, **keywords: Any) -> Tensor:
    """Return the square root of `var`."""
    return var(input, dim, unbiased, **keywords).sqrt()


def norm(
    input: Tensor,
    ord: float,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Return the vector norm of the elements where `mask` holds."""
    return linalg.vector_norm(_filled(input, mask, math.inf if ord < 0 else 0), ord, dim, keepdim, dtype=dtype)


def normalize(
    input: Tensor, ord: float, dim: int, *, eps: float = 1e-12, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """Divide the elements where `mask` holds by their norm along `dim`, and zero the others."""
    x = converted(input, dtype)
    return _filled(x, mask, 0) / norm(x, ord, dim, keepdim=True, mask=mask).clamp_min(eps)
