"""Products, convolutions, pools, resampling and attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import evenflame as ef
from evenflame._codegen.symbolic import is_symbolic, known_equal
from evenflame._kernels.pooling import Adaptive
from evenflame._ops.attention.primitives import Attend
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution
from evenflame._ops.interpolation import Resample
from evenflame._ops.pooling.primitives import AveragePool, MaxPool, Place
from evenflame._ops.products.primitive import MatMul
from evenflame.onnx._export.converters import Call, always, converts, in_16_bits
from evenflame.onnx._export.reductions import reduced, softmax_of
from evenflame.onnx._export.writer import Symbol


def _adds_16_bit_bias(call: Call) -> bool:
    return call.node.operands[2] is not None and in_16_bits(call)


@converts(MatMul, noted=_adds_16_bit_bias)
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
    if any(map(is_symbolic, (*window.padding, *after))) or min(window.padding) < 0:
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
    """The attributes of ONNX's pools, or none if its windows cannot be those of this one."""
    rules = call.fields.windows
    if not isinstance(rules[0], Adaptive):
        kernel, strides, pads = ([getattr(rule, name) for rule in rules] for name in ("kernel", "stride", "padding"))
        if any(map(is_symbolic, (*kernel, *strides))):
            return {}
        return {"kernel_shape": kernel, "strides": strides, "pads": pads * 2, "ceil_mode": int(rules[0].ceil_mode)}
    sizes = call.types[0].shape[2:]
    if all(
        type(rule.count) is type(size) is int and size % rule.count == 0
        for rule, size in zip(rules, sizes, strict=True)
    ):
        kernel = [size // rule.count for rule, size in zip(rules, sizes, strict=True)]
        return {"kernel_shape": kernel, "strides": kernel}
    return {}


def _is_global(call: Call) -> bool:
    def is_whole(rule: Any, size: Any) -> bool:
        if isinstance(rule, Adaptive):
            return known_equal(rule.count, 1)
        return (rule.padding, rule.dilation) == (0, 1) and known_equal(rule.kernel, size)

    return all(map(is_whole, call.fields.windows, call.types[0].shape[2:]))


def _memberships(x: Symbol, dim: int, rule: Any) -> Symbol:
    """Which of the positions along `dim`, in rows, each window holds, in columns."""
    size = x.size(dim)
    places = x.writer.count(size).unsqueeze(1)
    if isinstance(rule, Adaptive):
        ranks = x.writer.count(rule.count)
        return ((places + 1) * rule.count > ranks * size).op("And", places * rule.count < (ranks + 1) * size)
    if (rule.padding, rule.dilation, rule.ceil_mode) != (0, 1, False):
        raise NotImplementedError("a window that depends on a dynamic size can have no padding, dilation or ceil_mode")
    offsets = places - x.writer.count((size - rule.kernel) / rule.stride + 1) * rule.stride
    return (offsets > -1).op("And", offsets < rule.kernel)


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
            held = _memberships(x, dim, rule).where(x.swapped(call.ndim, dim).unsqueeze(-1), -math.inf)
            x = reduced(held, "ReduceMax", [-2], keepdim=False).swapped(call.ndim, dim)
        return x
    window["dilations"] = [getattr(rule, "dilation", 1) for rule in rules]
    if not wants_indices:
        return x.op("MaxPool", **window)
    values, places = call.writer.op_with_outputs("MaxPool", [x], [x.dtype, ef.int64], **window)
    volume = x.shape.slice(0, 2, call.ndim).op("ReduceProd", keepdims=0)
    return [values, (places % volume).to(call.fields.index_dtype)]


@converts(AveragePool, noted=always)
def average_pool(call: Call, x: Symbol) -> Symbol:
    rules, divisor = call.fields.windows, call.fields.divisor
    if _is_global(call) and divisor is None:
        return x.op("GlobalAveragePool")
    if not (window := _window(call)):
        for dim, rule in enumerate(rules, 2):
            # Not a product with the memberships, in which one infinity would spoil every window.
            held = _memberships(x, dim, rule)
            x = reduced(held.where(x.swapped(call.ndim, dim).unsqueeze(-1), 0), "ReduceSum", [-2], keepdim=False)
            x = (x / reduced(held.to(x.dtype), "ReduceSum", [0]) if divisor is None else x).swapped(call.ndim, dim)
        return x if divisor is None else x / divisor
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


def _nearest(call: Call, x: Symbol) -> Symbol:
    dim, rule = call.fields.dim, call.fields.filter
    # Engines divide by the scale where we multiply by the step. Only for a power of two is that surely the same pixel.
    if not is_symbolic(rule.step) and math.frexp(rule.step)[0] == 0.5:
        is_exact = rule.kind == "nearest-exact"
        options = {"nearest_mode": "round_prefer_ceil" if is_exact else "floor"}
        return _by_scale(call, x, coordinate_transformation_mode="half_pixel" if is_exact else "asymmetric", **options)
    centres = call.writer.count(rule.output_size).to(ef.float32) + (0.5 if rule.kind == "nearest-exact" else 0)
    return x.op("Gather", (centres * rule.step).to(ef.int64).minimum(x.size(dim) - 1), axis=dim)


def _by_scale(call: Call, x: Symbol, **options: Any) -> Symbol:
    dim, rule = call.fields.dim, call.fields.filter
    scale = np.float32(1 / rule.step)
    is_exact = (256 / rule.step).is_integer()
    # A scale that was rounded down could lose the last output, so it is rounded up, and an extra output is cut off.
    scale = np.nextafter(scale, np.float32(np.inf)) if float(scale) < 1 / rule.step else scale
    scales = call.writer.converted([float(scale) if at == dim else 1.0 for at in range(call.ndim)], ef.float32)
    resized = x.op("Resize", _no_floats(call), scales, **options)
    return resized if is_exact else resized.slice(dim, 0, rule.output_size)


def _no_floats(call: Call) -> Symbol | None:
    return call.writer.converted([], ef.float32) if call.writer.opset < 13 else None


@converts(Resample, noted=lambda call: not call.fields.filter.kind.startswith("nearest"))
def resample(call: Call, x: Symbol) -> Symbol:
    dim, rule = call.fields.dim, call.fields.filter
    if call.fields.transposed or rule.kind == "lanczos":
        raise NotImplementedError("ONNX has no such resampling")
    if rule.kind.startswith("nearest"):
        return _nearest(call, x)
    options: dict[str, Any] = {"mode": rule.kind}
    options |= {"cubic_coeff_a": -0.5 if rule.antialias else -0.75} if rule.kind == "cubic" else {}
    options |= {"coordinate_transformation_mode": "align_corners"} if rule.align_corners else {}
    options |= {"antialias": 1, "exclude_outside": 1} if rule.antialias else {}
    are_fixed = type(rule.input_size) is type(rule.output_size) is int
    if rule.align_corners or is_symbolic(rule.step) or (are_fixed and rule.step == rule.input_size / rule.output_size):
        sizes = [rule.output_size if at == dim else x.size(at) for at in range(call.ndim)]
        return x.op("Resize", _no_floats(call), _no_floats(call), call.writer.sizes(sizes), **options)
    return _by_scale(call, x, **options)


@converts(Attend, noted=always)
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
