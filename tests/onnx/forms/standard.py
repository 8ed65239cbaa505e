"""Forms of the standard's operators."""

import math

import ml_dtypes
import numpy as np
from onnx import TensorProto, numpy_helper

from tests.onnx.forms.drawing import SPECIAL, form, node

f32 = np.float32


@form(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish",
    "Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus",
    "Softsign Sqrt Swish Tan Tanh ThresholdedRelu Size NonZero",
)
def unary(d):
    # The standard rounds the attributes of Shrink to an integer input's type, and ONNX Runtime does not.
    x = d.tensor([d.int(1, 3), 17], "float32" if d.op == "Shrink" else None)
    if x.dtype.kind == "f":
        x[0, : len(SPECIAL)] = SPECIAL
    if d.op == "Gelu":
        x[x == -np.inf] = -1e30  # We give the limit, 0, where ONNX Runtime gives NaN.
    numbers = {name: d.maybe(0.3, 1.5) for name in ("alpha", "beta", "gamma", "lambd", "bias")}
    return node(x, **numbers, approximate=d.maybe("tanh"), detect_negative=d.flag(), detect_positive=d.flag())


@form(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Mod Mul Or",
    "PRelu Sub Xor",
)
def binary(d):
    shape, dtype = d.shape(0), d.dtype()
    x, y = d.tensor(shape, dtype), d.tensor(d.broadcast(shape), dtype)
    if d.op in ("Div", "Mod"):
        y = np.where(y == 0, 3, y).astype(dtype)
    return node(x, y, direction=d.pick("LEFT", "RIGHT"), fmod=1 if dtype == "float32" else d.flag())


@form("Pow")
def power(d):
    shape = d.shape()
    x = d.tensor(shape)
    exponent = d.integers(0, 3, *d.broadcast(shape), dtype=d.pick("float32", "int64") if d.opset >= 12 else x.dtype)
    return node(x, d.pick(exponent, f32(d.pick(0.5, -1, 2, 3, -0.5))) if x.dtype == f32 else exponent)


@form("Max Mean Min Sum")
def variadic(d):
    shape, dtype = d.shape(), d.dtype()
    return node(*(d.tensor(d.broadcast(shape) if d.opset >= 8 else shape, dtype) for _ in range(d.int(1, 3))))


@form("Clip")
def clip(d):
    x = d.tensor(d.shape())
    return node(x, min=d.maybe(x.dtype.type(1), x.dtype.type(4)), max=d.maybe(x.dtype.type(3)))


@form("Where")
def where(d):
    shape, dtype = d.shape(), d.pick("float32", "int64")
    return node(*(d.tensor(d.broadcast(shape), kind) for kind in ("bool", dtype, dtype)))


@form("Cast CastLike")
def cast(d):
    target = np.zeros(1, d.pick("float32", "float16", "float64", "int32", "int8", "int64", "bool"))
    return node(d.tensor(d.shape()), to=numpy_helper.from_array(target).data_type, target_type=target)


@form("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
@form("ReduceSumSquare")
def reduction(d):
    x = d.tensor(d.shape(), d.dtype("float32") if "Log" in d.op else None)
    x = np.abs(x) if d.op == "ReduceLogSum" else x
    return node(x, axes=d.maybe(d.axes(x.ndim), d.axes(x.ndim)), keepdims=d.flag(), noop_with_empty_axes=d.flag())


@form("ArgMax ArgMin Hardmax LogSoftmax Softmax LpNormalization")
def along_an_axis(d):
    x = d.tensor(d.shape(2))
    x = x.round() if x.dtype == f32 else x  # So that there are ties.
    return node(x, axis=d.maybe(d.axis(x.ndim)), keepdims=d.flag(), select_last_index=d.flag(), p=d.maybe(1, 2))


@form("CumSum")
def cumulative(d):
    x = d.tensor(d.shape())
    return node(x, axis=d.axis(x.ndim), exclusive=d.flag(), reverse=d.flag())


@form("TopK")
def top_k(d):
    x = d.tensor(d.shape())
    axis = d.axis(x.ndim)
    k = d.int(1, x.shape[axis])
    return node(x, k=k, K=[k], axis=axis, largest=d.flag(), outputs=2)


@form("Unique")
def unique(d):
    x = d.integers(0, 2, *d.shape(1, 2), dtype=d.pick("float32", "int64"))
    return node(x, axis=d.maybe(d.axis(x.ndim)), sorted=d.flag(), outputs=d.int(1, 4))


@form("Shape")
def shape_of(d):
    return node(d.tensor(d.shape(0)), start=d.maybe(d.int(-5, 5)), end=d.maybe(d.int(-5, 5)))


@form("Reshape")
def reshape(d):
    return node(d.tensor([2, 3, 4]), shape=d.pick([0, -1], [-1, 0, 2], [4, 6], [-1], [0, 0, 2, 2], [1, 24, 1]))


@form("Flatten")
def flatten(d):
    x = d.tensor(d.shape(), "float32")
    return node(x, axis=d.maybe(d.axis(x.ndim), x.ndim))


@form("Squeeze")
def squeeze(d):
    return node(d.tensor([1, 3, 1, 2]), axes=d.maybe([0], [2, 0], [-2] if d.opset >= 11 else [2]))


@form("Unsqueeze")
def unsqueeze(d):
    axes = d.axes(4)
    return node(d.tensor(d.ints(4 - len(axes), 1, 3)), axes=axes)


@form("Transpose")
def transpose(d):
    x = d.tensor(d.shape())
    return node(x, perm=d.maybe(d.rng.permutation(x.ndim)))


@form("Expand")
def expand(d):
    shape = d.shape()
    return node(d.tensor(d.broadcast(shape)), np.int64(d.broadcast(shape)))


@form("Tile")
def tile(d):
    x = d.tensor(d.shape())
    return node(x, d.ints(x.ndim, 0, 3))


@form("Concat")
def concat(d):
    shape, dtype = d.shape(), d.dtype()
    axis = d.axis(len(shape))
    sizes = [[d.int(0, 3) if at == axis % len(shape) else n for at, n in enumerate(shape)] for _ in range(d.int(1, 3))]
    return node(*(d.tensor(size, dtype) for size in sizes), axis=axis)


@form("Split")
def split(d):
    x, parts = d.tensor([6, 6] if d.opset < 18 else [7, 8]), d.int(1, 3)
    axis = d.axis(2)
    if d.pick(True, False):
        return node(x, axis=axis, split=[2, 0, x.shape[axis] - 2], outputs=3)
    return node(x, axis=axis, num_outputs=parts, outputs=parts)


@form("Slice")
def slice_of(d):
    x = d.tensor(d.shape())
    axes = d.axes(x.ndim)
    starts, ends = ([d.pick(d.int(-7, 7), d.int(-3, 3), 1 << 40, -(1 << 40)) for _ in axes] for _ in "se")
    return node(x, starts=starts, ends=ends, axes=d.maybe(axes), steps=d.maybe([d.pick(1, 2, -1, -3) for _ in axes]))


@form("Pad")
def pad(d):
    x = d.tensor([size + 2 for size in d.shape(1, 3)])
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    mode = d.maybe("constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    pads = d.ints(2 * len(axes or x.shape), -1, 2 if mode in (None, "constant") else 1)
    value = d.maybe(x.dtype.type(1))
    return node(x, pads=pads, axes=axes, mode=mode, value=value, constant_value=value)


@form("Trilu")
def trilu(d):
    return node(d.tensor(d.shape(2)), k=d.maybe(d.int(-6, 6)), upper=d.flag())


@form("DepthToSpace SpaceToDepth")
def blocks(d):
    return node(d.floats(2, 36, 6, 12), blocksize=d.pick(2, 3), mode=d.maybe("DCR", "CRD"))


@form("EyeLike")
def eye(d):
    return node(d.floats(*d.shape(2, 2)), k=d.maybe(d.int(-3, 3)), dtype=d.maybe(TensorProto.INT64))


@form("Range")
def arange(d):
    kind = d.pick(f32, np.int64, np.int32)
    step = d.pick(1, -2, 3, *[0.25, -0.75] * (kind is f32))
    return node(kind(d.int(-5, 5)), kind(d.int(-9, 9)), kind(step))


@form("ConstantOfShape")
def constant_of_shape(d):
    return node(np.int64(d.ints(d.int(0, 3), 0, 3)), value=d.maybe(numpy_helper.from_array(np.int32([7]))))


@form("OneHot")
def one_hot(d):
    indices = d.integers(-5 if d.opset >= 11 else 0, 5, *d.shape(1, 3))
    return node(indices, np.int64(4), f32([2, 5]), axis=d.maybe(d.axis(indices.ndim + 1)))


@form("Compress")
def compress(d):
    x = d.tensor(d.shape())
    axis = d.maybe(d.axis(x.ndim))
    return node(x, d.tensor([d.int(1, x.size if axis is None else x.shape[axis])], "bool"), axis=axis)


@form("Gather")
def gather(d):
    x = d.tensor(d.shape())
    axis = d.axis(x.ndim)
    size = x.shape[axis]
    return node(x, d.integers(-size, size - 1, *d.shape(0, 2), dtype=d.pick("int32", "int64")), axis=axis)


@form("GatherElements Scatter ScatterElements")
def elements(d):
    x = d.tensor(d.shape(), d.pick("float32", "int64"))
    axis, shape = d.axis(x.ndim), [d.int(1, size) for size in x.shape]
    reduction = d.maybe("add", "mul", *["max", "min"] * (d.opset >= 18)) if d.opset >= 16 else None
    indices = d.rng.random(shape).argsort(axis) // (2 if reduction else 1) - d.pick(0, x.shape[axis] * (d.opset > 10))
    return node(x, indices, updates=d.tensor(shape, x.dtype.name), axis=axis, reduction=reduction)


@form("GatherND")
def gather_nd(d):
    x, batch = d.floats(2, 3, 4, 3), d.int(0, 2) if d.opset >= 12 else 0
    return node(x, d.integers(-2, 1, *x.shape[:batch], *d.shape(0, 2), d.int(1, 4 - batch)), batch_dims=batch)


@form("ScatterND")
def scatter_nd(d):
    x, depth = d.floats(4, 3, 2), d.int(1, 3)
    indices = np.int64([[0, 1, -1], [-1, 0, 0], [2, -2, 1]])[:, :depth]
    reduction = d.maybe("add", "mul", *["max", "min"] * (d.opset >= 18))
    return node(x, indices, d.floats(3, *x.shape[depth:]), reduction=reduction)


@form("TensorScatter")
def tensor_scatter(d):
    mode = d.maybe("linear", "circular")
    starts = d.maybe(d.integers(0, 7 if mode == "circular" else 3, 2))
    return node(d.floats(2, 3, 5, 4), d.floats(2, 3, 2, 4), starts, mode=mode)


@form("ReverseSequence")
def reverse_sequence(d):
    time = d.int(0, 1)
    return node(d.floats(4, 4, 2), d.integers(1, 4, 4), time_axis=time, batch_axis=1 - time)


@form("MatMul")
def matmul(d):
    dtype, batch = d.dtype("float32", "float32", "int64"), d.shape(0, 2)
    left, right = d.pick([3], [*d.broadcast(batch), 2, 3]), d.pick([3], [*d.broadcast(batch), 3, 4])
    return node(d.tensor(left, dtype), d.tensor(right, dtype))


@form("Gemm")
def gemm(d):
    c = d.floats(*d.broadcast([4, 4])) if d.opset < 11 or d.flag() else None
    options = {"alpha": d.maybe(0.5, 0.0), "beta": d.maybe(2.0, 0.0), "transA": d.flag(), "transB": d.flag()}
    return node(d.floats(4, 4), d.floats(4, 4), c, **options)


@form("Einsum")
def einsum(d):
    equation = d.pick("ij,jk", "ij,kj->ki", "...i,...i->...", "ii,jk->jik", "ij, ij -> ", "ba,Ac")
    return node(d.floats(3, 3), d.floats(3, 3), equation=equation)


@form("Det")
def determinant(d):
    return node(d.floats(*d.shape(0, 2), 3, 3))


def window(d, rank, dilates=True):
    kernel, auto_pad = d.ints(rank, 1, 4), d.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    return {
        "kernel_shape": kernel,
        "strides": d.maybe(d.ints(rank, 1, 3), d.ints(rank, 1, 3)),
        "dilations": d.maybe(d.ints(rank, 1, 2)) if dilates and auto_pad in (None, "VALID") else None,
        "pads": None if auto_pad else d.maybe([d.int(0, size - 1) for size in kernel * 2]),
        "auto_pad": auto_pad,
    }


@form("Conv")
def conv(d):
    rank, group = d.pick(1, 2, 2, 3), d.int(1, 2)
    options = window(d, rank)
    weight = d.floats(2 * group, 3, *options["kernel_shape"])
    return node(
        d.floats(2, 3 * group, *d.ints(rank, 7, 9)), weight, d.maybe(d.floats(2 * group)), group=group, **options
    )


@form("ConvTranspose")
def conv_transpose(d):
    rank, group = d.pick(1, 2), d.int(1, 2)
    options, sizes = window(d, rank), d.ints(rank, 4, 6)
    strides = options["strides"] or [1] * rank
    if options["auto_pad"] in ("SAME_UPPER", "SAME_LOWER"):
        # The standard's output is the input times the stride. ONNX Runtime's is shorter if the kernel is.
        options["kernel_shape"] = list(map(max, options["kernel_shape"], strides))
    options["output_padding"] = d.maybe([d.int(0, stride - 1) for stride in strides])
    if not options["pads"] and options["auto_pad"] != "VALID" and d.flag():
        options["output_shape"] = [(n - 1) * stride + d.int(0, 1) for n, stride in zip(sizes, strides, strict=True)]
    weight = d.floats(2 * group, 3, *options["kernel_shape"])
    return node(d.floats(1, 2 * group, *sizes), weight, d.maybe(d.floats(3 * group)), group=group, **options)


@form("AveragePool LpPool MaxPool")
def pool(d):
    rank = d.pick(1, 2, 2, 3)
    options = window(d, rank) | {"count_include_pad": d.flag(), "p": d.maybe(1, 3), "storage_order": d.flag()}
    options["ceil_mode"] = None if options["auto_pad"] else d.flag()
    outputs = d.int(1, 2) if d.op == "MaxPool" and d.opset >= 8 else 1
    return node(d.floats(2, 2, *d.ints(rank, 7, 9)), outputs=outputs, **options)


@form("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    return node(d.floats(*d.shape(3, 5)), p=d.maybe(1, 3))


@form("MaxUnpool")
def max_unpool(d):
    places = d.rng.permutation(32)[:8].reshape(1, 2, 2, 2)
    shape = d.maybe([1, 2, 4, 4], [1, 2, 5, 5])
    return node(d.floats(1, 2, 2, 2), places, shape, kernel_shape=[2, 2], strides=[2, 2])


@form("Col2Im")
def col2im(d):
    strides, dilations, pads = d.ints(2, 1, 2), d.ints(2, 1, 2), d.ints(4, 0, 1)
    count = math.prod((5 + pads[at] + pads[at + 2] - dilations[at] - 1) // strides[at] + 1 for at in (0, 1))
    return node(d.floats(2, 8, count), [5, 5], [2, 2], strides=strides, dilations=dilations, pads=pads)


@form("BatchNormalization")
def batch_norm(d):
    x = d.floats(*d.shape(2))
    spatial, trains = d.flag() if d.opset < 9 else None, d.flag() if d.opset >= 14 else None
    shape = x.shape[1:] if spatial == 0 else x.shape[1:2]
    parameters = [*(d.floats(*shape) for _ in range(3)), d.uniform(0.5, 2, *shape)]
    options = {"epsilon": d.maybe(0.1), "momentum": d.maybe(0.5), "spatial": spatial, "training_mode": trains}
    return node(x, *parameters, outputs=3 if trains else 1, **options)


@form("GroupNormalization InstanceNormalization")
def group_norm(d):
    return node(
        d.floats(2, 6, *d.shape(1, 2), 3), d.floats(6), d.floats(6), num_groups=d.pick(2, 6), epsilon=d.maybe(0.1)
    )


@form("LayerNormalization RMSNormalization")
def layer_norm(d):
    x = d.floats(*d.shape(), 4)
    axis, centres = d.axis(x.ndim), d.op == "LayerNormalization"
    scale, bias = (d.floats(*d.pick(x.shape[axis:], [4])) for _ in range(2))
    return node(x, scale, B=d.maybe(bias), axis=axis, epsilon=d.maybe(0.1), outputs=d.int(1, 3) if centres else 1)


@form("MeanVarianceNormalization")
def standardization(d):
    return node(d.floats(3, 4, 3, 3), axes=d.maybe([1], [2, 3]))


@form("LRN")
def local_response(d):
    return node(d.floats(2, 6, 3, 3), size=d.pick(1, 3, 5), alpha=d.maybe(0.5), beta=d.maybe(0.4), bias=d.maybe(2.0))


@form("Dropout")
def dropout(d):
    return node(d.floats(*d.shape()), ratio=d.maybe(f32(0.3)), outputs=d.int(1, 2) if d.opset >= 12 else 1)


@form("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    rest = d.shape(0, 2)
    options = {"ignore_index": d.maybe(1), "reduction": d.maybe("none", "sum")}
    return node(d.floats(6, 4, *rest), d.integers(0, 3, 6, *rest), d.maybe(d.uniform(1, 2, 4)), **options)


@form("Resize Upsample")
def resize(d):
    x, mode = d.floats(1, 2, *d.ints(2, 1, 30)), d.maybe("nearest", "linear", *["cubic"] * (d.opset >= 11))
    scales = [
        d.pick(1, 1.5, 1.6, 2, 3, 7 / 3, *[1 / 3, 0.2, 0.8, 0.5] * (d.op == "Resize" and n > 4)) for n in x.shape[2:]
    ]
    if d.opset < 11:
        return node(x, scales=f32([1, 1, *scales]), mode=mode)
    transform = d.maybe(
        "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize", "half_pixel_symmetric"
    )
    transform = None if transform == "half_pixel_symmetric" and d.opset < 19 else transform
    options = {"mode": mode, "coordinate_transformation_mode": transform, "extrapolation_value": d.maybe(9.0)}
    options |= {"nearest_mode": d.maybe("floor", "ceil", "round_prefer_ceil"), "cubic_coeff_a": d.maybe(-0.5)}
    options["exclude_outside"] = d.flag() if mode == "cubic" else None
    options["antialias"] = d.flag() if mode in ("linear", "cubic") else None
    crops, nothing = transform == "tf_crop_and_resize", f32([]) if d.opset < 13 else None
    axes = d.maybe([2, 3], [3, 2]) if d.opset >= 18 and min(x.shape[2:]) > 4 else None
    kept = slice(2 if axes else 0, None)
    roi = f32([*[0, 0, 0.125, -0.25][kept], *[1, 1, 0.875, 1.125][kept]]) if crops else nothing
    if not crops and d.flag():
        return node(x, roi, f32([1, 1, *scales][kept]), axes=axes, **options)
    policy = d.maybe("not_larger", "not_smaller") if axes and not crops else None
    return node(x, roi, nothing, [1, 2, *d.ints(2, 3, 40)][kept], axes=axes, keep_aspect_ratio_policy=policy, **options)


@form("GridSample")
def grid_sample(d):
    mode = d.maybe("nearest", *(("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")))
    options = {"mode": mode, "padding_mode": d.maybe("border", "reflection"), "align_corners": d.flag()}
    return node(d.floats(2, 2, 4, 5), d.uniform(-1.6, 1.6, 2, 3, 4, 2), **options)


@form("AffineGrid")
def affine_grid(d):
    rank = d.int(2, 3)
    return node(d.floats(2, rank, rank + 1), [2, 1, *d.ints(rank, 2, 4)], align_corners=d.flag())


@form("RoiAlign")
def roi_align(d):
    boxes = np.sort(d.uniform(-1, 9, 4, 2, 2), 1).reshape(4, 4)
    boxes[0, 2:] = boxes[0, :2]
    options = {"mode": d.maybe("max"), "sampling_ratio": d.maybe(2), "spatial_scale": d.maybe(0.5)}
    options |= {"output_height": d.maybe(2), "output_width": d.maybe(3)}
    options["coordinate_transformation_mode"] = d.maybe("output_half_pixel")
    return node(d.floats(2, 2, 7, 8), boxes, d.integers(0, 1, 4), **options)


@form("NonMaxSuppression")
def suppression(d):
    limits = [d.int(1, 6)], f32([d.pick(0, 0.2, 0.5)]), d.maybe(f32([0.5]))
    return node(d.integers(0, 6, 2, 9, 4, dtype=f32), d.uniform(0, 1, 2, 2, 9), *limits, center_point_box=d.flag())


def recurrent_options(d):
    direction = d.maybe("reverse", "bidirectional")
    return 2 if direction == "bidirectional" else 1, {"direction": direction, "hidden_size": 4, "clip": d.maybe(0.7)}


@form("GRU LSTM RNN")
def recurrent(d):
    (ways, options), gates = recurrent_options(d), {"RNN": 4, "GRU": 12, "LSTM": 16}[d.op]
    if d.pick(True, False, False):
        names = {"RNN": ["Relu"], "GRU": ["HardSigmoid", "Softsign"], "LSTM": ["HardSigmoid", "Tanh", "Softsign"]}[d.op]
        options |= {"activations": names * ways}
        options |= {} if d.op == "RNN" else {"activation_alpha": [0.3] * ways, "activation_beta": [0.4] * ways}
    options |= {name: d.maybe(d.floats(ways, 3, 4)) for name in ("initial_h", "initial_c")}
    options |= {"B": d.maybe(d.floats(ways, 2 * gates)), "P": d.maybe(d.floats(ways, 12))}
    options |= {"sequence_lens": d.maybe(np.int32([5, d.int(0, 5), 2])), "linear_before_reset": d.flag()}
    weights = d.floats(ways, gates, 2), d.floats(ways, gates, 4) / 2
    return node(d.floats(5, 3, 2), *weights, input_forget=d.maybe(0, 0, 1), outputs=2 + (d.op == "LSTM"), **options)


@form("Attention")
def attention(d):
    past, heads = d.pick(0, 3), d.pick(1, 2, 4)
    q, k, v = d.floats(2, 4, 3, 8), d.floats(2, heads, 3, 8), d.floats(2, heads, 3, 6)
    options = {"is_causal": d.flag(), "scale": d.maybe(0.2), "softcap": d.maybe(None, 1.5)}
    if d.flag():
        q, k, v = (x.transpose(0, 2, 1, 3).reshape(2, 3, -1) for x in (q, k, v))
        options |= {"q_num_heads": 4, "kv_num_heads": heads}
    visible = d.tensor([2, 1, 3, 3 + past], "bool") | (np.arange(3 + past) == 0)
    cache = (d.floats(2, heads, past, 8), d.floats(2, heads, past, 6)) if past else ()
    return node(q, k, v, d.maybe(visible, d.floats(3, 3 + past)), *cache, outputs=3 if past else 1, **options)


@form("RotaryEmbedding")
def rotary(d):
    width, positions = d.maybe(4), d.maybe(d.integers(0, 9, 2, 3))
    tables = [d.floats(*([2, 3] if positions is None else [10]), (width or 8) // 2) for _ in range(2)]
    x = d.floats(*d.pick([2, 2, 3, 8], [2, 3, 16]))
    return node(x, *tables, positions, interleaved=d.flag(), num_heads=2, rotary_embedding_dim=width)


@form("DFT")
def dft(d):
    parts = d.int(1, 2)
    inverse = d.flag()
    onesided = d.flag() if parts == 1 and not inverse else None
    options = {"axis": d.maybe(1, 2, -2), "dft_length": d.maybe(4, 9), "inverse": inverse, "onesided": onesided}
    return node(d.floats(2, 6, 7, parts), **options)


@form("STFT")
def stft(d):
    return node(d.floats(2, 40, 1), d.int(2, 9), d.maybe(d.floats(8)), 8, onesided=d.flag())


@form("BlackmanWindow HammingWindow HannWindow")
def windows(d):
    return node(d.int(2, 12), periodic=d.flag())


@form("CenterCropPad")
def center_crop_pad(d):
    axes = d.axes(3)
    return node(d.floats(*d.ints(3, 2, 7)), d.ints(len(axes), 1, 8), axes=axes)


@form("DequantizeLinear QuantizeLinear")
def conversion(d):
    narrow = [ml_dtypes.int4, ml_dtypes.uint4] * (d.op == "DequantizeLinear")
    dtype, axis = d.pick("uint8", "int8", *["int16", "uint16", *narrow] * (d.opset >= 21)), d.axis(2)
    block = d.maybe(4) if d.opset >= 21 else None
    shape = [2 if at == axis % 2 else 6 for at in (0, 1)] if block else d.pick([], [6] * (d.opset >= 13))
    scale, zero = d.uniform(0.01, 0.2, *shape), d.integers(0, 7, *shape, dtype=dtype)
    if d.op == "QuantizeLinear":
        return node(10 * d.floats(6, 6), scale, zero, axis=axis, block_size=block)
    x = d.integers(0, 100, 6, 6, dtype=dtype)
    return node(numpy_helper.from_array(x) if dtype in narrow else x, scale, d.maybe(zero), axis=axis, block_size=block)


@form("DynamicQuantizeLinear")
def dynamic_quantization(d):
    return node(d.floats(*d.shape()) * d.pick(0, 1, 1, 1) + d.pick(0, 5, -5), outputs=3)


def encoded(d, dtype, *shape, lines=()):
    """Bytes, their scale and their zero point."""
    return d.bytes(dtype, *shape), d.uniform(0.01, 0.03, *lines), np.full(lines, d.bytes(dtype) // 2, dtype)


@form("MatMulInteger QLinearMatMul")
def integer_product(d):
    a, b = encoded(d, "uint8", *d.shape(1, 2), 9), encoded(d, d.pick("uint8", "int8"), 9, 5, lines=d.pick((), (5,)))
    if d.op == "MatMulInteger":
        return node(a[0], b[0], d.maybe(a[2]), d.maybe(b[2]))
    return node(*a, *b, f32(0.2), np.uint8(100))


@form("ConvInteger QLinearConv")
def integer_conv(d):
    options = window(d, 2) | {"group": 2}
    x = encoded(d, "uint8", 1, 4, 8, 7)
    if d.op == "ConvInteger":
        weight = encoded(d, "uint8", 6, 2, *options["kernel_shape"])
        return node(x[0], weight[0], d.maybe(x[2]), d.maybe(weight[2]), **options)
    weight = encoded(d, d.pick("uint8", "int8"), 6, 2, *options["kernel_shape"], lines=d.pick((), (6,)))
    return node(*x, *weight, f32(0.2), np.uint8(100), d.maybe(d.integers(-999, 999, 6, dtype="int32")), **options)
