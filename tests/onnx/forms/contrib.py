"""Forms of ONNX Runtime's own operators, and of the retired ones."""

import ml_dtypes
import numpy as np
from onnx import numpy_helper

from tests.onnx.forms import standard
from tests.onnx.forms.drawing import form, node
from tests.onnx.forms.standard import encoded, f32, window


def microsoft(names):
    return form(*(f"com.microsoft.{name}" for name in names.split()))


def extended(base, *inputs, **named):
    return node(*base.inputs, *inputs, outputs=base.outputs, **base.named, **named)


@form("Affine ParametricSoftplus ScaledTanh")
def retired_activation(d):
    return node(d.floats(*d.shape()), alpha=d.pick(0.5, 2.0), beta=d.pick(-1.5, 3.0))


@form("Scale")
def scale(d):
    return node(d.floats(*d.shape()), scale=d.pick(0.5, 2.0))


@form("ImageScaler")
def image_scaler(d):
    return node(d.floats(2, 3, 4, 5), scale=d.pick(0.5, 2.0), bias=[1.0, -2.0, 3.0])


@form("Crop")
def crop(d):
    return node(d.floats(2, 3, 8, 9), border=d.ints(4, 0, 3), scale=d.maybe(d.ints(2, 1, 4)))


@form("DynamicSlice")
def dynamic_slice(d):
    return node(d.floats(4, 5, 6), d.ints(2, -3, 2), d.ints(2, 1, 9), d.maybe([2, 0]))


@microsoft("FusedConv")
def fused_conv(d):
    name, parameters = d.pick(
        ("Relu", None), ("Sigmoid", None), ("LeakyRelu", [0.2]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])
    )
    if d.flag():
        return extended(standard.conv(d), activation=name, activation_params=parameters)
    inputs = d.floats(1, 3, 5, 5), d.floats(4, 3, 3, 3), d.maybe(d.floats(4)), d.floats(1, 4, 3, 3)
    return node(*inputs, activation=name, activation_params=parameters)


@microsoft("FusedGemm")
def fused_gemm(d):
    options = d.pick({"activation": "Tanh"}, {"activation": "LeakyRelu", "activation_alpha": 0.2})
    return extended(standard.gemm(d), **options)


@microsoft("FusedMatMul")
def fused_matmul(d):
    flags = {name: d.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    return node(d.floats(3, 3, 3, 3), d.floats(3, 3, 3, 3), alpha=d.maybe(0.5), **flags)


@microsoft("TransposeMatMul")
def transpose_matmul(d):
    return node(d.floats(2, 3, 3), d.floats(3, 3), transA=d.flag(), transB=d.flag())


@microsoft("BiasGelu FastGelu Gelu QuickGelu")
def gelu(d):
    bias = {"BiasGelu": d.floats(5), "FastGelu": d.maybe(d.floats(5))}.get(d.op)
    return node(d.floats(2, 3, 5), bias, alpha=d.maybe(1.0, 0.5) if d.op == "QuickGelu" else None)


@form("SimplifiedLayerNormalization")
def simplified_norm(d):
    return node(d.floats(2, 3, 8), d.floats(8), epsilon=d.pick(1e-5, 0.1), axis=d.pick(-1, 2), outputs=d.int(1, 2))


@microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_norm(d):
    optional = [d.maybe(d.floats(8)) for _ in range(1 if "Simplified" in d.op else 2)]
    skip, outputs = d.floats(*d.pick([2, 3, 8], [1, 3, 8], [3, 8])), d.pick(1, [True, False, False, True])
    return node(d.floats(2, 3, 8), skip, d.floats(8), *optional, epsilon=d.pick(1e-12, 0.1), outputs=outputs)


@microsoft("EmbedLayerNormalization QEmbedLayerNormalization")
def embed_norm(d):
    ids, kinds = d.integers(0, 9, 2, 5, dtype="int32"), d.maybe(d.integers(0, 1, 2, 5, dtype="int32"))
    mask, shapes = d.maybe(np.int32([[1] * 5, [1, 1, 0, 0, 0]])), ([10, 8], [7, 8], [2, 8], [8], [8])
    is_used = [True, True, kinds is not None, True, True]
    if d.op == "EmbedLayerNormalization":
        tables = [d.floats(*shape) if used else None for shape, used in zip(shapes, is_used, strict=True)]
        positions = d.maybe(d.integers(0, 6, d.int(1, 2), 5, dtype="int32"))
        return node(ids, kinds, *tables, mask, positions, epsilon=1e-5, outputs=d.int(2, 3))
    parts = [encoded(d, "uint8", *shape) if used else [None] * 3 for shape, used in zip(shapes, is_used, strict=True)]
    tables, scales, zeros = zip(*parts, strict=True)
    return node(ids, kinds, *tables, mask, *scales, *zeros, epsilon=1e-5, outputs=2)


def attention_options(d):
    return {"num_heads": 2, "scale": d.maybe(0.2), "mask_filter_value": d.maybe(-3.0), "unidirectional": d.flag()}


def padding_mask(d, keys):
    lengths = np.int32([keys, d.int(1, keys)])
    rows = np.int32(np.arange(keys) < lengths[:, None])
    return d.maybe(lengths, rows, np.repeat(rows[:, None], 3, 1))


@microsoft("Attention")
def attention(d):
    past = d.pick(0, 2)
    widths = None if past else d.maybe([8, 8, 12])
    total = sum(widths or [24])
    mask = d.pick(padding_mask(d, 3 + past), np.int32([3 + past, 3, 0, 1]))
    options = attention_options(d) | ({"unidirectional": 0} if np.shape(mask) == (4,) else {})
    extras = (d.floats(2, 2, 2, past, 4), None) if past else (None, d.maybe(d.floats(d.int(1, 2), 2, 3, 3)))
    weights = d.floats(6, total) / 2, d.floats(total)
    return node(d.floats(2, 3, 6), *weights, mask, *extras, qkv_hidden_sizes=widths, outputs=1 + bool(past), **options)


@microsoft("QAttention")
def quantized_attention(d):
    x, weight = encoded(d, "uint8", 2, 3, 8), encoded(d, "int8", 8, 24, lines=d.pick((), (24,)))
    inputs = x[0], weight[0], d.floats(24), x[1], weight[1] / 4, padding_mask(d, 3), x[2], weight[2]
    return node(*inputs, **attention_options(d))


@microsoft("MultiHeadAttention")
def multi_head_attention(d):
    options, past = attention_options(d), d.pick(0, 0, 2)
    keys = 3 if options["unidirectional"] or past else d.pick(3, 5)
    shape = [2, keys, 8] if past or d.flag() else [2, 2, keys, 4]
    masks = padding_mask(d, keys + past), d.maybe(d.floats(d.int(1, 2), d.int(1, 2), 3, keys + past))
    cache = [d.floats(2, 2, past, 4) for _ in range(2 if past else 0)]
    operands = d.floats(2, 3, 8), d.floats(*shape), d.floats(*shape), d.maybe(d.floats(24))
    return node(*operands, *masks, *cache, outputs=3 if past else 1, **options)


@microsoft("GroupQueryAttention")
def group_query_attention(d):
    batch, new, past = d.pick((2, 4, 0), (2, 1, 5), (1, 3, 4))
    ends = np.int32([past + new, past + new - d.int(0, 2) * bool(past)][:batch])
    slots, rotates = d.pick(past, 9), d.flag()
    operands = [d.floats(batch, new, width) for width in (64, 32, 32)]
    operands = [np.concatenate(operands, -1), None, None] if d.flag() else operands
    cache = [d.floats(batch, 2, slots, 16) if slots else None for _ in range(2)]
    tables = [d.floats(12, 8) if rotates else None for _ in range(2)]
    extras = None, d.maybe(None, d.floats(batch, d.pick(1, 4), new, past + new)), d.maybe(None, d.floats(4))
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": rotates, "rotary_interleaved": d.flag()}
    options |= {"scale": d.maybe(0.1), "local_window_size": d.maybe(2), "softcap": d.maybe(None, 1.5)}
    options["smooth_softmax"] = d.maybe(0, 1)
    return node(*operands, *cache, ends - 1, np.int32(past + new), *tables, *extras, outputs=3, **options)


@microsoft("RotaryEmbedding")
def rotary(d):
    width = d.maybe(4)
    tables = [d.floats(10, (width or 8) // 2) for _ in range(2)]
    x, positions = d.floats(*d.pick([2, 2, 3, 8], [2, 3, 16])), d.pick([4], d.integers(0, 9, 2, 3))
    return node(x, positions, *tables, interleaved=d.flag(), num_heads=width and 2, rotary_embedding_dim=width)


@microsoft("DequantizeLinear QuantizeLinear")
def conversion(d):
    x, scale, zero = encoded(d, d.pick("uint8", "int8"), 3, 4, lines=d.pick((), (4,)))
    return node(d.floats(3, 4) if d.op == "QuantizeLinear" else x, scale, zero, axis=1)


@microsoft("QLinearAdd QLinearMul")
def qlinear_binary(d):
    dtype, shape = d.pick("uint8", "int8"), d.shape()
    return node(*encoded(d, dtype, *shape), *encoded(d, dtype, *d.broadcast(shape)), *encoded(d, dtype)[1:])


@microsoft("QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid QLinearSoftmax")
def qlinear_unary(d):
    dtype = d.pick("uint8", "int8")
    result = (
        (f32(1 / 256), np.array(0 if dtype == "uint8" else -128, dtype)) if "Soft" in d.op else encoded(d, dtype)[1:]
    )
    options = {
        "QLinearAveragePool": window(d, 2, False) | {"count_include_pad": d.flag(), "channels_last": d.flag()},
        "QLinearGlobalAveragePool": {"channels_last": d.flag()},
        "QLinearLeakyRelu": {"alpha": d.maybe(0.3)},
        "QLinearSoftmax": {"opset": d.pick(11, 13), "axis": d.pick(1, -1)},
    }
    return node(*encoded(d, dtype, 2, 7, 8, 7), *result, **options.get(d.op, {}))


@microsoft("QLinearConcat")
def qlinear_concat(d):
    return node(*encoded(d, "uint8")[1:], *encoded(d, "uint8", 2, 3), *encoded(d, "uint8", 2, 3), axis=d.axis(2))


@microsoft("QLinearWhere")
def qlinear_where(d):
    options = *encoded(d, "uint8", 2, 3), *encoded(d, "uint8", 3)
    return node(d.tensor([2, 3], "bool"), *options, *encoded(d, "uint8")[1:])


@microsoft("QLinearConv")
def qlinear_conv(d):
    return extended(
        node(*encoded(d, "uint8", 1, 7, 7, 7), *encoded(d, "int8", 4, 7, 3, 3), f32(0.2), np.uint8(100)),
        d.maybe(d.integers(-999, 999, 4, dtype="int32")),
        channels_last=d.flag(),
    )


@microsoft("NhwcMaxPool")
def channels_last_pool(d):
    return node(d.bytes("uint8", 2, 8, 7, 3), **window(d, 2))


@microsoft("QGemm")
def quantized_gemm(d):
    operands = *encoded(d, "uint8", 5, 5), *encoded(d, "int8", 5, 5, lines=d.pick((), (5,)))
    bias, result = d.maybe(d.integers(-999, 999, 5, dtype="int32")), d.pick((), (f32(0.2), np.uint8(100)))
    return node(*operands, bias, *result, alpha=d.maybe(0.5), transA=d.flag(), transB=d.flag())


@microsoft("DynamicQuantizeMatMul MatMulIntegerToFloat")
def dequantizing_product(d):
    b, b_scale, b_zero = encoded(d, d.pick("uint8", "int8"), 9, 5, lines=d.pick((), (5,)))
    if d.op == "DynamicQuantizeMatMul":
        return node(d.floats(2, 3, 9), b, b_scale, d.maybe(b_zero), d.maybe(d.floats(5)))
    a, a_scale, a_zero = encoded(d, "uint8", 2, 3, 9)
    return node(a, b, a_scale, b_scale, d.maybe(a_zero), d.maybe(b_zero), d.maybe(d.floats(5)))


@microsoft("DynamicQuantizeLSTM")
def quantized_lstm(d):
    ways, options = standard.recurrent_options(d)
    lines, dtype = d.pick((ways,), (ways, 16)), d.pick("int8", "uint8")
    weights = d.bytes(dtype, ways, 2, 16), d.bytes(dtype, ways, 4, 16)
    zero = np.full(lines, 128 if dtype == "uint8" else 0, dtype)
    states = [d.maybe(d.floats(ways, 3, 4)) for _ in range(2)]
    encodings = d.uniform(0.01, 0.02, *lines), zero, d.uniform(0.01, 0.02, *lines), zero
    return node(d.floats(5, 3, 2), *weights, d.floats(ways, 32), None, *states, None, *encodings, outputs=3, **options)


@microsoft("MatMulBnb4")
def bitsandbytes_product(d):
    block, terms, columns = d.pick(16, 64), d.pick(7, 40, 128), d.pick(5, 48)
    weight, scales = d.bytes("uint8", -(-terms * columns // 2)), d.floats(-(-terms * columns // block))
    x = d.floats(*d.shape(1, 2), terms)
    return node(x, weight, scales, K=terms, N=columns, block_size=block, quant_type=d.int(0, 1))


@microsoft("MatMulNBits")
def n_bit_product(d):
    bits, block, terms, columns = d.pick(2, 4, 4, 8), d.pick(16, 32, 128), d.pick(40, 96, 128, 300), d.pick(5, 48)
    blocks = -(-terms // block)
    packed_zeros = d.bytes("uint8", columns, -(-blocks * bits // 8))
    zeros = d.maybe(packed_zeros, packed_zeros.ravel(), *[d.uniform(0, 15, columns, blocks)] * (bits == 4))
    order = d.maybe(None, None, d.integers(0, blocks - 1, terms, dtype="int32"))
    # With reordered rows, ONNX Runtime's results depart from its own formula if a row has an odd number of blocks.
    order = order if bits == 4 and blocks % 2 == 0 else None
    weight, scales = d.bytes("uint8", columns, blocks, block * bits // 8), d.floats(columns, blocks) / (1 << bits)
    inputs = d.floats(*d.shape(1, 2), terms), weight, d.pick(scales, scales.ravel()), zeros, order
    return node(*inputs, d.maybe(d.floats(columns)), K=terms, N=columns, bits=bits, block_size=block)


@microsoft("GatherBlockQuantized")
def quantized_gather(d):
    indices, dtype = d.integers(-32, 31, *d.shape(1, 2)), d.pick("uint8", ml_dtypes.int4, ml_dtypes.uint4)
    if dtype == "uint8":
        bits = d.pick(4, 8)
        zeros = d.maybe(d.bytes("uint8", 32, -(-3 * bits // 8)))
        return node(d.bytes("uint8", 32, 6 * bits), indices, d.floats(32, 3), zeros, bits=bits, block_size=16)
    axis = d.int(0, 1)
    shape = [32, 3] if axis else [2, 48]
    table, zeros = (numpy_helper.from_array(d.integers(0, 15, *size, dtype=dtype)) for size in ([32, 48], shape))
    options = {"block_size": 16, "quantize_axis": axis, "gather_axis": d.int(0, 1)}
    return node(table, indices, d.floats(*shape), d.maybe(zeros), **options)
