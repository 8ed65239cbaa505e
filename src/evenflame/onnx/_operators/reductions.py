"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable

import evenflame as ef
from evenflame import Tensor
from evenflame._core.dtypes import at_least_float32
from evenflame.onnx._known import Known
from evenflame.onnx._operators.registry import translates
from evenflame.onnx._operators.shapes import along, dims_of, pad_with

Dims = list[int]


def extreme_value(dtype: ef.dtype, *, lowest: bool) -> float:
    if dtype is ef.bool:
        return not lowest
    if dtype.is_floating_point:
        return -math.inf if lowest else math.inf
    return ef.iinfo(dtype).min if lowest else ef.iinfo(dtype).max


def _real(x: Tensor) -> Tensor:
    return x.to(at_least_float32(x.dtype) if x.is_floating_point() else ef.float64)


def _extreme(x: Tensor, dims: Dims, *, largest: bool) -> Tensor:
    if not x.numel():
        return ef.full_like(x.sum(dims, True), extreme_value(x.dtype, lowest=largest), dtype=x.dtype)
    return x.amax(dims, True) if largest else x.amin(dims, True)


def _product(x: Tensor, dims: Dims) -> Tensor:
    for dim in dims:
        x = x.prod(dim, True)
    return x


_REDUCTIONS: dict[str, Callable[[Tensor, Dims], Tensor]] = {
    "ReduceL1": lambda x, dims: x.abs().sum(dims, True),
    "ReduceL2": lambda x, dims: ef.linalg.vector_norm(_real(x), 2, dims, True),
    "ReduceLogSum": lambda x, dims: _real(x).sum(dims, True).log(),
    "ReduceLogSumExp": lambda x, dims: _real(x).logsumexp(dims, True),
    "ReduceMax": lambda x, dims: _extreme(x, dims, largest=True),
    "ReduceMean": lambda x, dims: _real(x).mean(dims, True),
    "ReduceMin": lambda x, dims: _extreme(x, dims, largest=False),
    "ReduceProd": _product,
    "ReduceSum": lambda x, dims: x.sum(dims, True),
    "ReduceSumSquare": lambda x, dims: (x * x).sum(dims, True),
}


def _translate_reduction(op: str, formula: Callable[[Tensor, Dims], Tensor]) -> None:
    @translates(op)
    def reduce(x: Tensor, axes: Known | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        given = [] if axes is None else axes.numbers
        if not (dims := sorted(set(dims_of(given if given or noop_with_empty_axes else None, x.ndim)))):
            return formula(x.unsqueeze(0), [0]).squeeze(0).to(x.dtype)
        result = formula(x, dims).to(x.dtype)
        return result if keepdims else result.squeeze(dims)


def _translate_search(op: str, search: Callable[..., Tensor]) -> None:
    @translates(op)
    def find(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.size(axis) - 1 - search(x.flip(axis), axis, bool(keepdims))
        return search(x, axis, bool(keepdims))


def _translate_scan(op: str, scan: Callable[..., Tensor], neutral: int) -> None:
    @translates(op)
    def running(x: Tensor, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        (dim,) = dims_of([axis.number], x.ndim)
        x = x.flip(dim) if reverse else x
        if exclusive and x.numel():
            later = [0] * (x.ndim - dim - 1)
            x = pad_with(x, [1, *later], [-1, *later], neutral)
        result = scan(x, dim).to(x.dtype)
        return result.flip(dim) if reverse else result


for _op, _formula in _REDUCTIONS.items():
    _translate_reduction(_op, _formula)
_translate_search("ArgMax", ef.argmax)
_translate_search("ArgMin", ef.argmin)
_translate_scan("CumSum", ef.cumsum, 0)
_translate_scan("CumProd", ef.cumprod, 1)


def _translate_over_rows(op: str, formula: Callable[[Tensor, int], Tensor]) -> None:
    @translates(op)
    def over_rows(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
        if opset >= 13:
            return formula(x, -1 if axis is None else axis)
        return formula(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)


def _log_softmax(x: Tensor, dim: int) -> Tensor:
    """ONNX asks for full relative accuracy where a probability is near 1, which is had from the sum of the others."""
    y = _real(x).log_softmax(dim)
    likely = y > -0.5
    return ef.where(likely, (-ef.where(likely, 0, y.exp()).sum(dim, True)).log1p(), y).to(x.dtype)


def _hardmax(x: Tensor, dim: int) -> Tensor:
    return (x.argmax(dim, True) == along(ef.arange(x.size(dim)), dim, x.ndim)).to(x.dtype)


_translate_over_rows("Softmax", ef.softmax)
_translate_over_rows("LogSoftmax", _log_softmax)
_translate_over_rows("Hardmax", _hardmax)
