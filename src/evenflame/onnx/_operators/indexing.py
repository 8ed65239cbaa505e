"""Operators that read or write at indices, and those that find indices."""

from __future__ import annotations

import math

import numpy as np

import evenflame as ef
from evenflame import Tensor
from evenflame._core.shapes import wrap_dim
from evenflame._ops.gathering import CheckedIndex
from evenflame.onnx._known import Known, number_of
from evenflame.onnx._operators.registry import choice, translates
from evenflame.onnx._operators.shapes import along

_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _from_the_start(indices: Tensor, x: Tensor, dim: int) -> Tensor:
    return CheckedIndex("index", dim % x.ndim, x.size(dim))(indices)


@translates("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    dim = wrap_dim("Gather", axis, x.ndim)
    if not indices.ndim and (index := number_of(indices)) is not None:
        return x.select(dim, index)
    picked = x.index_select(dim, _from_the_start(indices, x, dim).reshape(-1))
    return picked.reshape(*x.shape[:dim], *indices.shape, *x.shape[dim + 1 :]) if indices.ndim else picked.squeeze(dim)


@translates("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_the_start(indices, x, axis))


@translates("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [along(ef.arange(x.shape[dim]), dim, indices.ndim - 1) for dim in range(batch_dims)]
    return x[(*batches, *indices.long().unbind(-1))]


@translates("Scatter", "ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    indices, reduce = _from_the_start(indices, x, axis), choice("reduction", reduction, _REDUCTIONS)
    return x.scatter_reduce(axis, indices, updates, reduce) if reduce else x.scatter(axis, indices, updates)


@translates("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    places = indices.long().unbind(-1)
    if reduction in ("none", "add"):
        return x.index_put(places, updates, accumulate=reduction == "add")
    outer, inner = math.prod(x.shape[: len(places)]), math.prod(x.shape[len(places) :])
    rows = ef.arange(outer).reshape(x.shape[: len(places)])[places].reshape(-1, 1).expand(-1, inner)
    return scatter_elements(x.reshape(outer, inner), rows, updates.reshape(rows.shape), reduction=reduction).view_as(x)


@translates("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    places = along(ef.arange(update.size(axis)), axis, cache.ndim)
    if starts is not None:
        places = places + along(starts, 0, cache.ndim)
    if choice("mode", mode, {"linear": False, "circular": True}):
        places = places % cache.size(axis)
    return cache.scatter(axis, places.expand(update.shape), update)


@translates("OneHot")
def one_hot(indices: Tensor, depth: Known, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = along(ef.arange(int(depth.number)), axis, indices.ndim + 1)
    chosen = indices.long().unsqueeze(axis)
    return ef.where((chosen == classes) | (chosen + int(depth.number) == classes), values[1], values[0])


@translates("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, ends = along(ef.arange(x.size(time_axis)), time_axis, x.ndim), along(lengths.long(), batch_axis, x.ndim)
    return x.gather(time_axis, ef.where(times < ends, ends - 1 - times, times).expand(x.shape))


@translates("TopK")
def top_k(x: Tensor, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    return tuple(x.topk(k.number, axis, bool(largest), bool(sorted)))


@translates("NonZero", eager=True)
def non_zero(x: Tensor) -> Tensor:
    return x.nonzero().T


@translates("Compress", eager=True)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.reshape(-1) if axis is None else x).index_select(axis or 0, condition.nonzero()[:, 0])


@translates("Unique", eager=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, dim = x.reshape(-1) if axis is None else x, axis or 0
    _, inverse, counts = ef.unique(x, return_inverse=True, return_counts=True, dim=axis)
    firsts = ef.tensor(np.unique(inverse._array(), return_index=True)[1])
    if not sorted:
        order = firsts.argsort()
        firsts, inverse, counts = firsts[order], order.argsort()[inverse], counts[order]
    return x.index_select(dim, firsts), firsts, inverse, counts
