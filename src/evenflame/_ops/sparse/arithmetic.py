"""The elementwise rules and the reductions of sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.dtypes import dtype as DType
from evenflame._core.operators import ops
from evenflame._core.shapes import broadcast_shape, wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._ops.sparse.pattern import COO, Pattern
from evenflame._ops.sparse.structure import in_place_form, map_linearly
from evenflame._ops.sparse.tensor import SparseTensor, assemble, entries, rule, unsupported, values_at

_KEEP_ZERO = """
    abs angle asin asinh atan atanh ceil deg2rad erf erfinv expm1 floor frac isinf isnan isneginf isposinf log1p
    nan_to_num rad2deg round sgn sign signbit sin sinh sqrt square tan tanh trunc
"""


def _map_values(x: SparseTensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    pattern, values = entries(x)
    return assemble(pattern, function(values), is_coalesced=True)


def _elementwise(name: str) -> None:
    @rule(name)
    def apply(input: SparseTensor, *arguments: Any, **options: Any) -> Tensor:
        return _map_values(input, lambda values: getattr(values, name)(*arguments, **options))


@rule("relu")
def _relu(input: SparseTensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else _map_values(input, Tensor.relu)


for _name in _KEEP_ZERO.split():
    _elementwise(_name)


@rule("neg")
def _neg(input: SparseTensor) -> Tensor:
    return map_linearly(input, Tensor.neg)


@rule("pow")
def _pow(input: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor) or exponent <= 0:
        raise unsupported("pow", _sparse_one(input, exponent), " but with a positive number as the exponent")
    return _map_values(input, lambda values: values**exponent)


def _sparse_one(x: Any, y: Any) -> SparseTensor:
    return x if isinstance(x, SparseTensor) else y


def _is_number(x: Any) -> bool:
    return not isinstance(x, Tensor) or (x.ndim == 0 and not isinstance(x, SparseTensor))


@rule("add", "__add__")
def _add(input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        raise unsupported("add", _sparse_one(input, other), " and numbers")
    if not (isinstance(input, SparseTensor) and isinstance(other, SparseTensor)):
        return ops.add(input.to_dense(), other.to_dense(), alpha=alpha)
    if input.shape != other.shape or input.sparse_dim() != other.sparse_dim():
        raise RuntimeError(
            f"add: sparse tensors need equal shapes and sparse dimensions, but got {input._type} and {other._type}."
        )
    # Each is merged first, as it would be if it were dense.
    (first, x), (second, y) = entries(input), entries(other)
    if first is second:
        return assemble(first, ops.add(x, y, alpha=alpha), is_coalesced=True)
    both = Pattern(COO, first.shape, [ops.cat([first.coordinates(), second.coordinates()], 1)])
    joined = assemble(both, ops.cat([x, y if alpha == 1 else y * alpha]))
    return assemble(*entries(joined, input.layout), is_coalesced=True)


@rule("sub", "__sub__")
def _sub(input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    return _add(input, other, alpha=-alpha)


@rule("add_")
def _add_(input: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    if isinstance(input, SparseTensor) or input.shape != other.shape or not other.sparse_dim():
        return _add_by_copy(input, other, alpha=alpha)
    # Only the entries' places are touched, so that a step on a huge table of embeddings stays cheap.
    pattern, values = entries(other)
    places = tuple(pattern.coordinates())
    input[places] = input[places].add_(values, alpha=alpha)
    return input


@rule("sub_")
def _sub_(input: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
    return _add_(input, other, alpha=-alpha)


@rule("mul", "__mul__", "__rmul__")
def _mul(input: Any, other: Any) -> Tensor:
    sparse, factor = (input, other) if isinstance(input, SparseTensor) else (other, input)
    if _is_number(factor):
        return map_linearly(sparse, lambda values: values * factor)
    if broadcast_shape("mul", sparse.shape, factor.shape) != sparse.shape:
        raise unsupported("mul", sparse, " that would have to be broadcast")
    if isinstance(factor, SparseTensor) and factor.shape != sparse.shape:
        raise unsupported("mul", factor, " that would have to be broadcast")
    pattern, values = entries(sparse)
    if not isinstance(factor, SparseTensor):
        return assemble(pattern, values * values_at(factor.expand(sparse.shape), pattern), is_coalesced=True)
    if factor.sparse_dim() == sparse.sparse_dim() and (others := entries(factor.detach())[0]) is not pattern:  # type: ignore[arg-type]
        shared = (others.find(pattern) < others.count).nonzero().view(-1)
        keys = pattern.keys(pattern.layout)[shared._array()]
        pattern, values = Pattern.of_keys(pattern.layout, pattern.shape, keys), values.index_select(0, shared)
    return assemble(pattern, values * values_at(factor, pattern), is_coalesced=True)


@rule("div", "__truediv__")
def _div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if not _is_number(other):
        raise unsupported("div", _sparse_one(input, other), " but with a number as the divisor")
    if rounding_mode is None:
        return map_linearly(input, lambda values: values / other)
    return _map_values(input, lambda values: values.div(other, rounding_mode=rounding_mode))


_add_by_copy = in_place_form("add")
for _name in ("neg", "pow", "mul", "div", "relu", *_KEEP_ZERO.split()):
    rule(f"{_name}_")(in_place_form(_name))


@rule("sum")
def sparse_sum(
    input: SparseTensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """A sum over every sparse dimension is dense, and any other is sparse."""
    pattern, values = entries(input, COO)
    if dim is None and not keepdim:
        return values.sum(dtype=dtype)
    listed = [dim] if isinstance(dim, int) else dim or range(input.ndim)
    dims, count = {wrap_dim("sum", at, input.ndim) for at in listed}, len(pattern.shape)
    if len(dims) != len(listed):
        raise RuntimeError(f"sum: a dimension appears twice in {list(listed)}.")
    values = values.unsqueeze(-1).sum([at - count + 1 for at in dims if at >= count] + [-1], True, dtype=dtype)[..., 0]
    if not keepdim:
        values = values.squeeze([at - count + 1 for at in dims if at >= count])
    kept = [at for at in range(count) if keepdim or at not in dims]
    if not kept:
        return values.sum(0, dtype=values.dtype)
    lines = pattern.coordinates()
    reduced = ops.stack([lines[at] * (at not in dims) for at in kept])
    shape = [1 if at in dims else pattern.shape[at] for at in kept]
    layout = input.layout if len(kept) == 2 else COO
    return assemble(*entries(assemble(Pattern(COO, shape, [reduced]), values), layout), is_coalesced=True)


@rule("norm")
def _norm(input: SparseTensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor:
    if dim is not None or keepdim or p == "nuc" or (not isinstance(p, str) and p is not None and p < 0):
        raise unsupported("norm", input, " but over all elements, with an order of 0 or more")
    values = entries(input, COO)[1].flatten()
    return (values if len(values) else values.new_zeros(1)).norm(p, **options)


@rule("any")
def _any(input: SparseTensor, *arguments: Any, **keywords: Any) -> Tensor:
    if arguments or keywords:
        raise unsupported("any", input, " along a dimension")
    return entries(input)[1].any()


@rule("equal")
def _equal(input: Tensor, other: Tensor) -> bool:
    if not (isinstance(input, SparseTensor) and isinstance(other, SparseTensor)):
        return bool(ops.equal(input.to_dense(), other.to_dense()))
    pairs = (input, other), (other, input)
    return input.shape == other.shape and all(
        ops.equal(values_at(x, x._pattern), values_at(y, x._pattern)) for x, y in pairs
    )


def sparse_softmax(name: str, input: Tensor, dim: int, dtype: DType | None, *, takes_log: bool) -> Tensor:
    """Elements without an entry count as -inf."""
    if not isinstance(input, SparseTensor):
        raise NotImplementedError(f"{name}: expected a sparse tensor, but got a {input.layout} one.")
    dim, (pattern, values) = wrap_dim(name, dim, input.ndim), entries(input)
    values, count = values.to(dtype or input.dtype), len(pattern.shape)
    if dim >= count:
        result = (values.log_softmax if takes_log else values.softmax)(dim - count + 1)
        return assemble(pattern, result, is_coalesced=True)
    flattened = pattern.coordinates().clone()
    flattened[dim] = 0
    lines, groups, _ = Pattern(COO, pattern.shape, [flattened]).merging(COO)
    per_line = lines.count, *values.shape[1:]
    highest = values.new_full(per_line, -math.inf).index_reduce(0, groups, values.detach(), "amax")
    shifted = values - highest.index_select(0, groups)
    weights = shifted.exp()
    totals = values.new_zeros(per_line).index_add(0, groups, weights).index_select(0, groups)
    return assemble(pattern, shifted - totals.log() if takes_log else weights / totals, is_coalesced=True)
