"""Reductions, scans, sorts, normalisations and losses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import evenflame as ef
from evenflame._ops.losses.classes import CrossEntropy, Targets
from evenflame._ops.normalization.channels import ChannelNorm
from evenflame._ops.normalization.layers import LayerNorm
from evenflame._ops.normalization.softmax import Softmax
from evenflame._ops.ordering.sorting import Order, Rank
from evenflame._ops.reductions.distances import Distances
from evenflame._ops.reductions.extremes import Extreme, IndexedExtreme
from evenflame._ops.reductions.norms import EuclideanNorm
from evenflame._ops.reductions.scans import Cumsum
from evenflame._ops.reductions.statistics import Mean, Variance
from evenflame._ops.reductions.totals import Prod, Quantifier, Sum
from evenflame.onnx._export.converters import Call, always, converts
from evenflame.onnx._export.writer import Symbol

_PLAIN = {Sum: "ReduceSum", Prod: "ReduceProd", Mean: "ReduceMean", EuclideanNorm: "ReduceL2"}


def reduced(x: Symbol, op: str, dims: Sequence[int], keepdim: bool = True) -> Symbol:
    # To ONNX, no dimensions mean all.
    return x.op(op, axes=dims, keepdims=int(keepdim)) if dims else reduced(x.unsqueeze(0), op, [0], False)


def _moments(x: Symbol, dims: Sequence[int]) -> tuple[Symbol, Symbol, Symbol]:
    """The mean, `x` less that, and the biased variance."""
    centred = x - (mean := reduced(x, "ReduceMean", dims))
    return mean, centred, reduced(centred * centred, "ReduceMean", dims)


@converts(*_PLAIN, noted=always)
def plain(call: Call, x: Symbol) -> Symbol:
    return reduced(x.to(call.dtype), _PLAIN[type(call.fields)], call.fields.dims, call.fields.keepdim)


@converts(Extreme)
def extreme(call: Call, x: Symbol) -> Symbol:
    op, numbers = "ReduceMax" if call.fields.greatest else "ReduceMin", x.to(ef.int32) if x.dtype is ef.bool else x
    return reduced(numbers, op, call.fields.dims, call.fields.keepdim).to(x.dtype)


@converts(Distances, noted=always)
def distances(call: Call, x: Symbol, others: Symbol) -> Symbol:
    p, last = call.fields.p, [-1]
    sizes = (x.unsqueeze(-2) - others.unsqueeze(-3)).op("Abs")
    if p == 0:
        return reduced(sizes.op("Sign"), "ReduceSum", last, False)
    if op := {1: "ReduceSum", 2: "ReduceL2", float("inf"): "ReduceMax"}.get(p):
        return reduced(sizes, op, last, False)
    return reduced(sizes.op("Pow", x.like(p)), "ReduceSum", last, False).op("Pow", x.like(1 / p))


@converts(Quantifier)
def quantifier(call: Call, x: Symbol) -> Symbol:
    op = "ReduceMin" if call.fields.every else "ReduceMax"
    return (reduced(x.to(ef.bool).to(ef.int32), op, call.fields.dims, call.fields.keepdim) > 0).to(call.dtype)


@converts(IndexedExtreme)
def indexed_extreme(call: Call, x: Symbol) -> list[Symbol]:
    dims, values = call.fields.dims, extreme(call, x)
    if len(dims) != 1:
        first, stop = (dims[0], dims[-1] + 1) if dims else (0, 0)
        x = x.reshape([*[0] * first, -1, *map(x.size, range(stop, call.ndim))])
    op, numbers = "ArgMax" if call.fields.greatest else "ArgMin", x.to(ef.int32) if x.dtype is ef.bool else x
    places = numbers.op(op, dtype=ef.int64, axis=dims[0] if dims else 0, keepdims=0)
    return [values, places.unsqueeze(*dims) if call.fields.keepdim else places]


@converts(Variance, noted=always)
def variance(call: Call, x: Symbol) -> Symbol:
    dims, centred = call.fields.dims, _moments(x, call.fields.dims)[1]
    squares = reduced(centred * centred, "ReduceSum", dims, call.fields.keepdim)
    count = call.writer.sizes([1, *map(x.size, dims)]).op("ReduceProd", keepdims=0).to(x.dtype)
    result = squares / (count - call.fields.correction)
    return result.op("Sqrt") if call.fields.root else result


@converts(Cumsum, noted=always)
def cumsum(call: Call, x: Symbol) -> Symbol:
    axis = call.writer.converted(call.fields.dim, ef.int64)
    return x.to(call.dtype).op("CumSum", axis, reverse=int(call.fields.backwards))


@converts(Order)
def order(call: Call, x: Symbol) -> Symbol:
    inputs, options = [x, call.writer.sizes([call.fields.count])], {"largest": int(call.fields.descending)}
    return call.writer.op_with_outputs("TopK", inputs, [x.dtype, ef.int64], axis=call.fields.dim, **options)[1]


@converts(Rank)
def rank(call: Call, x: Symbol, ranks: Symbol) -> Symbol:
    last = call.ndim - 1
    order = call.writer.op_with_outputs(
        "TopK", [x, x.size(last).reshape([1])], [x.dtype, ef.int64], axis=last, largest=0
    )[1]
    return order.op("GatherElements", ranks, axis=last)


def softmax_of(x: Symbol, dim: int, ndim: int, op: str = "Softmax") -> Symbol:
    if x.writer.opset >= 13:
        return x.op(op, axis=dim)
    return x.swapped(ndim, dim).op(op, axis=ndim - 1).swapped(ndim, dim)


@converts(Softmax, noted=lambda call: call.fields.logarithm)
def softmax(call: Call, x: Symbol) -> Symbol:
    return softmax_of(x, call.fields.dim, call.ndim, "LogSoftmax" if call.fields.logarithm else "Softmax")


def _affine(x: Symbol, weight: Symbol | None, bias: Symbol | None, *added_dims: int) -> Symbol:
    x = x if weight is None else x * x.like(weight).unsqueeze(*added_dims)
    return x if bias is None else x + x.like(bias).unsqueeze(*added_dims)


@converts(LayerNorm, noted=always)
def layer_norm(call: Call, x: Symbol, weight: Symbol | None, bias: Symbol | None) -> Symbol:
    norm, dims = call.fields, list(range(-len(call.fields.shape), 0))
    if norm.centres and call.writer.has("LayerNormalization"):
        scale = x.like(1).expand(norm.shape) if weight is None else x.like(weight)
        return x.op("LayerNormalization", scale, *([x.like(bias)] if bias else []), axis=dims[0], epsilon=norm.eps)
    _, centred, spread = _moments(x, dims) if norm.centres else (None, x, reduced(x * x, "ReduceMean", dims))
    return _affine(centred / (spread + norm.eps).op("Sqrt"), weight, bias)


@converts(ChannelNorm, noted=always)
def channel_norm(call: Call, x: Symbol, weight: Symbol | None, bias: Symbol | None) -> list[Symbol]:
    groups, epsilon, space = call.fields.groups, call.fields.eps, list(range(2, call.ndim))
    mean, centred, spread = _moments(x, [0, *space]) if groups is None else _moments(x.reshape([0, groups, -1]), [2])
    normalized = centred / (spread + epsilon).op("Sqrt")
    result = _affine(
        normalized if groups is None else normalized.reshape(x.shape), weight, bias, *(d - 1 for d in space)
    )
    return [result, *(y.reshape([-1] if groups is None else [0, groups]) for y in (mean, spread))]


@converts(Targets)
def targets(call: Call, labels: Symbol, weight: Symbol | None) -> list[Symbol]:
    labels = labels.to(ef.int64).unsqueeze(*([1] if call.ndim else [0, 1]))
    ignored = labels.equals(call.fields.ignore_index)
    classes = ignored.where(0, labels)
    each: Any = call.writer.converted(1, call.fields.dtype) if weight is None else weight.op("Gather", classes)
    return [classes, ignored.where(0, each.to(call.fields.dtype))]


@converts(CrossEntropy, noted=always)
def cross_entropy(call: Call, x: Symbol, classes: Symbol, weights: Symbol) -> Symbol:
    picked = softmax_of(x.to(call.dtype), 1, call.ndim, "LogSoftmax").op("GatherElements", classes, axis=1)
    return weights.equals(0).where(0, picked.op("Neg") * picked.like(weights))
