"""Our primitives as oneDNN's: convolutions with both their gradients, linear layers and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflame._backends.onednn.kernel import Operation, Reordered
from evenflame._backends.onednn.library import Argument, Layout, Unsupported, dims
from evenflame._compiler.ir.primitives import laid_out
from evenflame._core import dtypes
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import TensorType, channels_last_order
from evenflame._kernels.convolution import Window
from evenflame._kernels.pooling import Sliding, Windows
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution, WeightGradient
from evenflame._ops.pooling.primitives import AveragePool, MaxPool
from evenflame._ops.products.primitive import MatMul

_INFERENCE, _DIRECT, _DIRECT_TRANSPOSED = 96, 1, 10
_MAXIMUM, _AVERAGE_WITH_PADDING, _AVERAGE = 511, 767, 1023

_PRIMITIVES = (Convolution, TransposedConvolution, WeightGradient, MatMul, MaxPool, AveragePool)


def channels_last(x: TensorType) -> TensorType:
    """The layout of oneDNN's best kernels."""
    return x.in_order(channels_last_order(x.ndim)) if 3 <= x.ndim <= 5 else x.new()


def _readable(primitive: Primitive, x: TensorType) -> TensorType:
    """The type that an operand must be copied to, which is `x` itself if oneDNN can read that."""
    return x if x.is_dense and (x.ndim <= 2 or not isinstance(primitive, MatMul)) else x.new()


def _operation_for(primitive: Any, operands: Sequence[Any], result: TensorType) -> Operation | None:
    if not all(x.dtype is dtypes.float32 and x.numel for x in (*filter(None, operands), result)):
        return None
    try:
        match primitive:
            case Convolution() | TransposedConvolution():
                return _convolution(primitive, *operands, result=result)
            case WeightGradient():
                return _weight_gradient(primitive.window, *operands, result=result)
            case MatMul(transposes_left=False):
                return _linear(primitive, *operands, result=result)
            case MaxPool(index_dtype=None) | AveragePool(divisor=None):
                return _pool(primitive, *operands, result=result)
    except Unsupported:
        pass
    return None


def _as_given(x: TensorType) -> Layout:
    return Layout.strided(x.shape, x.strides)


def _image(x: TensorType) -> Layout:
    return _as_given(channels_last(x))


def _grouped(weight: TensorType, groups: int, *, transposed: bool = False) -> tuple[Layout, Layout]:
    """A weight as `(groups, out, in, *taps)`: as it lies, and for oneDNN to choose."""
    shape = [groups, weight.shape[0] // groups, *weight.shape[1:]]
    strides = [weight.strides[0] * shape[1], *weight.strides]
    if transposed:
        shape[1:3], strides[1:3] = shape[2:0:-1], strides[2:0:-1]
    first = int(groups == 1)
    return Layout.strided(shape[first:], strides[first:]), Layout.left_open(shape[first:])


def _geometry(window: Window, wide: TensorType, narrow: TensorType, taps: Sequence[int]) -> list[Any]:
    """Strides, dilations, which oneDNN counts from 0, and the padding before and after."""
    needed = [
        covered - size for covered, size in zip(window.covered(narrow.shape[2:], taps), wide.shape[2:], strict=True)
    ]
    # More changes nothing while it is under a stride, and its fast kernels like both ends alike.
    after = [
        before if 0 <= before - least < stride else least
        for before, least, stride in zip(window.padding, needed, window.stride, strict=True)
    ]
    return [*map(dims, (window.stride, [dilation - 1 for dilation in window.dilation], window.padding, after))]


def _convolution(primitive: Any, x: TensorType, weight: TensorType, bias: Any, *, result: TensorType) -> Operation:
    window, transposed = primitive.window, primitive.transposed
    weights, open_weights = _grouped(weight, window.groups, transposed=transposed)
    wide, narrow = (result, x) if transposed else (x, result)
    biases = {} if bias is None else {Argument.BIAS: _as_given(bias)}
    geometry = _geometry(window, wide, narrow, weight.shape[2:])
    layouts = _image(x), open_weights, biases.get(Argument.BIAS), _image(result)
    return Operation(
        "deconvolution_forward" if transposed else "convolution_forward",
        (_INFERENCE, _DIRECT_TRANSPOSED if transposed else _DIRECT, *layouts, *geometry),
        {Argument.SOURCE: _as_given(x), Argument.WEIGHTS: weights, **biases, Argument.DESTINATION: _as_given(result)},
    )


def _weight_gradient(window: Window, x: TensorType, grad: TensorType, *, result: TensorType) -> Operation:
    weights, open_weights = _grouped(result, window.groups)
    return Operation(
        "convolution_backward_weights",
        (_DIRECT, _image(x), open_weights, None, _image(grad), *_geometry(window, x, grad, result.shape[2:]), None),
        {
            Argument.SOURCE: _as_given(x),
            Argument.DESTINATION_GRADIENT: _as_given(grad),
            Argument.WEIGHTS_GRADIENT: weights,
        },
    )


def _linear(primitive: MatMul, x: TensorType, weight: TensorType, bias: Any, *, result: TensorType) -> Operation:
    if weight.ndim != 2 or (bias is not None and bias.shape != result.shape[-1:]):
        raise Unsupported
    order = slice(None, None, 1 if primitive.transposes_right else -1)
    rows, outputs = (y if y.ndim == 2 else y.new((math.prod(y.shape[:-1]), y.shape[-1])) for y in (x, result))
    biases = {} if bias is None else {Argument.BIAS: _as_given(bias)}
    layouts = _as_given(rows.new()), Layout.left_open(weight.shape[order]), biases.get(Argument.BIAS)
    weights = Layout.strided(weight.shape[order], weight.strides[order])
    return Operation(
        "inner_product_forward",
        (_INFERENCE, *layouts, _as_given(outputs.new())),
        {
            Argument.SOURCE: _as_given(rows),
            Argument.WEIGHTS: weights,
            **biases,
            Argument.DESTINATION: _as_given(outputs),
        },
    )


def _sliding(rule: Windows, size: int) -> Sliding:
    if (sliding := rule.ranges(size).sliding) is None:
        raise Unsupported
    return sliding


def _pool(primitive: MaxPool | AveragePool, x: TensorType, *, result: TensorType) -> Operation:
    rules = list(map(_sliding, primitive.windows, x.shape[2:]))
    strides, taps, padding, dilation = (
        tuple(getattr(rule, name) for rule in rules) for name in ("stride", "kernel", "padding", "dilation")
    )
    steps, gaps, before, after = _geometry(Window(strides, padding, dilation, 1), x, result, taps)
    kind = (
        _MAXIMUM if isinstance(primitive, MaxPool) else _AVERAGE_WITH_PADDING if rules[0].counts_padding else _AVERAGE
    )
    if kind == _AVERAGE_WITH_PADDING and any(end > start for start, end in zip(before, after, strict=True)):
        raise Unsupported  # It would count what hangs over the padding.
    return Operation(
        "pooling_forward",
        (_INFERENCE, kind, _image(x), _image(result), steps, dims(taps), gaps, before, after),
        {Argument.SOURCE: _as_given(x), Argument.DESTINATION: _as_given(result)},
    )


class Call:
    """A primitive on oneDNN for operands of given types, and the type of the result that it makes."""

    def __init__(self, operation: Operation, operands: Sequence[TensorType], result: TensorType) -> None:
        self.operation, self.operands, self.result = operation, operands, result

    @staticmethod
    def of(primitive: Primitive, types: Sequence[Any], result: TensorType) -> Call | None:
        """None says that oneDNN cannot do this."""
        if not isinstance(primitive, _PRIMITIVES):
            return None
        types = [x and _readable(primitive, x) for x in types]
        result = result.new() if isinstance(primitive, MatMul) else result
        operation = _operation_for(primitive, types, result)
        return Call(operation, [*filter(None, types)], result) if operation else None

    def __call__(self, operands: Sequence[Any]) -> Tensor:
        given = zip((x for x in operands if x is not None), self.operands, strict=True)
        result = uninitialised(self.result)
        self.operation([x if isinstance(x, Reordered) else laid_out(x, type) for x, type in given], result)
        return result
