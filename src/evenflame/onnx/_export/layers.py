"""Products, convolutions, pools, resampling, attention and recurrent layers."""

from __future__ import annotations

import math
from typing import Any

import evenflame as ef
from evenflame._kernels.pooling import Adaptive
from evenflame._kernels.recurrent import Weights
from evenflame._ops.attention.primitives import Attend
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution
from evenflame._ops.interpolation import Resample
from evenflame._ops.pooling.primitives import AveragePool, MaxPool, Place
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.recurrent.primitives import Recurrence
from evenflame.onnx._export.converters import Call, converts
from evenflame.onnx._export.reductions import reduced, softmax_of
from evenflame.onnx._export.writer import Symbol
from evenflame.onnx._operators.recurrent import GATE_ORDERS


@converts(MatMul)
def matmul(call: Call, left: Symbol, right: Symbol, bias: Symbol | None) -> Symbol:
    product, ranks = call.fields, [x.ndim for x in call.types[:2]]
    if ranks == [2, 2] and left.dtype.is_floating_point:
        options = {"transA": int(product.transposes_left), "transB": int(product.transposes_right)}
        return left.op("Gemm", right, *filter(None, [bias]), **options)
    left = left.swapped(ranks[0]) if product.transposes_left else left
    result = left.op("MatMul", right.swapped(ranks[1]) if product.transposes_right else right)
    return result if bias is None else result + bias


@converts(Convolution, TransposedConvolution)
def convolution(call: Call, x: Symbol, weight: Symbol, bias: Symbol | None) -> Symbol:
    window, after = call.fields.window, call.fields.padding_after
    if any(isinstance(amount, Symbol) for amount in (*window.padding, *after)) or min(window.padding) < 0:
        raise NotImplementedError("its padding is negative, or depends on a dynamic size")
    options = {"strides": window.stride, "dilations": window.dilation, "group": window.groups}
    options |= {"kernel_shape": call.types[1].shape[2:], "pads": [*window.padding, *(max(x, 0) for x in after)]}
    if call.fields.transposed:
        # A transposed convolution's padding is what is cut off, so less than none is `output_padding`.
        return x.op(
            "ConvTranspose", weight, *filter(None, [bias]), output_padding=[max(-x, 0) for x in after], **options
        )
    if min(after) < 0:
        x = x.op("Pad", call.writer.sizes([*[0] * (call.ndim + 2), *(min(amount, 0) for amount in after)]))
    return x.op("Conv", weight, *filter(None, [bias]), **options)


def _window(call: Call) -> dict[str, Any]:
    rules, source = call.fields.windows, call.node.operands[0]
    if not isinstance(rules[0], Adaptive):
        kernel, strides, pads = ([getattr(rule, name) for rule in rules] for name in ("kernel", "stride", "padding"))
        return {"kernel_shape": kernel, "strides": strides, "pads": pads * 2, "ceil_mode": int(rules[0].ceil_mode)}
    sizes = call.types[0].shape[2:]
    if all(
        isinstance(rule.count, int) and size % rule.count == 0 and call.is_fixed(source, dim)
        for dim, (rule, size) in enumerate(zip(rules, sizes, strict=True), 2)
    ):
        kernel = [size // rule.count for rule, size in zip(rules, sizes, strict=True)]
        return {"kernel_shape": kernel, "strides": kernel}
    return {}


def _is_global(call: Call) -> bool:
    return all(isinstance(rule, Adaptive) and rule.count == 1 for rule in call.fields.windows)


def _adaptive_windows(x: Symbol, dim: int, count: Any) -> Symbol:
    """Which of the positions along `dim`, in rows, each window holds, in columns."""
    size, ranks = x.size(dim), x.writer.count(count)
    places = x.writer.count(size).unsqueeze(1)
    return ((places + 1) * count > ranks * size).op("And", places * count < (ranks + 1) * size)


def _plane_starts(x: Symbol, ndim: int, volume: Symbol) -> Symbol:
    """ONNX counts positions from the start of the whole tensor, and we from that of each plane."""
    return (x.writer.count(x.size(0) * x.size(1)) * volume).reshape([x.size(0), x.size(1), *[1] * (ndim - 2)])


@converts(MaxPool)
def max_pool(call: Call, x: Symbol) -> Symbol | list[Symbol]:
    rules, wants_indices = call.fields.windows, call.fields.index_dtype is not None
    if _is_global(call) and not wants_indices:
        return x.op("GlobalMaxPool")
    if not (window := _window(call)):
        for dim, rule in enumerate(rules, 2):
            held = _adaptive_windows(x, dim, rule.count).where(x.swapped(call.ndim, dim).unsqueeze(-1), -math.inf)
            x = reduced(held, "ReduceMax", [-2], keepdim=False).swapped(call.ndim, dim)
        return x
    window["dilations"] = [getattr(rule, "dilation", 1) for rule in rules]
    if not wants_indices:
        return x.op("MaxPool", **window)
    values, places = call.writer.op_with_outputs("MaxPool", [x], [x.dtype, ef.int64], **window)
    volume = x.shape.slice(0, 2, call.ndim).op("ReduceProd", keepdims=0)
    return [values, (places % volume).to(call.fields.index_dtype)]


@converts(AveragePool)
def average_pool(call: Call, x: Symbol) -> Symbol:
    rules, divisor = call.fields.windows, call.fields.divisor
    if _is_global(call):
        return x.op("GlobalAveragePool")
    if not (window := _window(call)):
        for dim, rule in enumerate(rules, 2):
            held = _adaptive_windows(x, dim, rule.count).to(x.dtype)
            x = x.swapped(call.ndim, dim).op("MatMul", held / reduced(held, "ReduceSum", [0])).swapped(call.ndim, dim)
        return x
    if divisor is None:
        return x.op("AveragePool", count_include_pad=int(getattr(rules[0], "counts_padding", False)), **window)
    if rules[0].ceil_mode:
        raise NotImplementedError("ONNX has no divisor_override together with ceil_mode")
    return x.op("AveragePool", count_include_pad=1, **window) * (math.prod(window["kernel_shape"]) / divisor)


@converts(Place)
def max_unpool(call: Call, values: Symbol, places: Symbol) -> Symbol:
    if call.fields.adds:
        raise NotImplementedError("ONNX has no gradient of a pool")
    space = call.fields.space
    places = places.to(ef.int64) + _plane_starts(values, call.ndim, call.writer.converted(math.prod(space), ef.int64))
    shape = call.writer.sizes([values.size(0), values.size(1), *space])
    return values.op("MaxUnpool", places, shape, kernel_shape=[1] * len(space))


@converts(Resample)
def resample(call: Call, x: Symbol) -> Symbol:
    dim, rule, example = call.fields.dim, call.fields.filter, call.node.primitive.filter  # type: ignore[attr-defined]
    if call.fields.transposed or rule.kind == "lanczos":
        raise NotImplementedError("ONNX has no such resampling")
    by_kind: dict[str, dict[str, Any]] = {
        "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        "nearest-exact": {"nearest_mode": "round_prefer_ceil"},
        "linear": {"mode": "linear"},
        "cubic": {"mode": "cubic", "cubic_coeff_a": -0.5 if rule.antialias else -0.75},
    }
    options = by_kind[rule.kind]
    options |= {"coordinate_transformation_mode": "align_corners"} if rule.align_corners else {}
    options |= {"antialias": 1, "exclude_outside": 1} if rule.antialias else {}
    nothing = call.writer.converted([], ef.float32) if call.writer.opset < 13 else None
    follows_sizes = math.isclose(example.step * example.output_size, example.input_size, rel_tol=1e-6)
    if rule.align_corners or isinstance(rule.step, Symbol) or (follows_sizes and isinstance(rule.input_size, int)):
        sizes = [rule.output_size if at == dim else x.size(at) for at in range(call.ndim)]
        return x.op("Resize", nothing, nothing, call.writer.sizes(sizes), **options)
    scales = [float(f"{1 / rule.step:.7g}") if at == dim else 1.0 for at in range(call.ndim)]
    return x.op("Resize", nothing, call.writer.converted(scales, ef.float32), **options)


@converts(Attend)
def attend(
    call: Call, query: Symbol, key: Symbol, value: Symbol, mask: Symbol | None, dropout: Any, *draw: Any
) -> Symbol:
    if dropout is not None:
        raise NotImplementedError("attention is not exported with dropout")
    scores = query.op("MatMul", key.swapped(call.types[1].ndim)) * query.like(call.fields.scale)
    if call.fields.is_causal:
        count = call.writer.count
        scores = (count(query.size(-2)).unsqueeze(1) < count(key.size(-2))).where(-math.inf, scores)
    if mask is not None and mask.dtype is ef.bool:
        scores = mask.where(scores, -math.inf)
    elif mask is not None:
        scores += scores.like((mask > ef.finfo(mask.dtype).min).where(mask, -math.inf))
    ndim = max(call.types[0].ndim, call.types[1].ndim, call.types[3].ndim if mask else 0)
    weights = softmax_of(scores, ndim - 1, ndim) if call.writer.opset < 13 else scores.op("Softmax", axis=-1)
    if mask is not None:
        weights = weights.op("IsNaN", dtype=ef.bool).where(0, weights)  # A query that sees no key gets zeros.
    return weights.op("MatMul", value)


@converts(Recurrence)
def recurrence(call: Call, x: Symbol, batch_sizes: Any, h: Symbol, c: Symbol | None, *given: Any) -> list[Symbol]:
    weights, (op, _, activation) = Weights(*given), call.fields.mode.partition("_")
    if batch_sizes is not None or weights.projection is not None:
        raise NotImplementedError("ONNX has no packed sequences, and no LSTM with a projection")
    order, size = GATE_ORDERS[op], call.types[2].shape[1]
    rows = [order.index(gate) * size + unit for gate in range(len(order)) for unit in range(size)]

    def reordered(parameter: Symbol | None) -> Symbol:
        return x.like([0.0] * len(rows)) if parameter is None else parameter.op("Gather", call.writer.sizes(rows))

    biases = call.writer.op("Concat", reordered(weights.input_bias), reordered(weights.hidden_bias), axis=0)
    parameters = [y.unsqueeze(0) for y in (reordered(weights.input), reordered(weights.hidden), biases)]
    states = [state.unsqueeze(0) for state in (h, c) if state is not None]
    options: dict[str, Any] = {"hidden_size": size, "direction": "reverse" if call.fields.is_reversed else "forward"}
    options |= {"linear_before_reset": 1} if op == "GRU" else {}
    options |= {"activations": [activation.title()]} if op == "RNN" else {}
    inputs, dtypes = [x, *parameters, None, *states], [x.dtype] * (1 + len(states))
    outputs, *lasts = call.writer.op_with_outputs(op, inputs, dtypes, **options)
    return [*(state.squeeze(0) for state in lasts), outputs.squeeze(1)]
