"""Layers of seeded sizes, large enough to fill whole tiles, blocks and tasks, which the operator table's do not."""

import math
import random
from functools import partial

import numpy as np


class Sizes(random.Random):
    def up_to(self, most):
        """Small, large and round sizes are all likely."""
        size = self.randint(1, self.choice([max(most // 8, 1), most, most]))
        return size if self.random() < 0.7 else max(size & -16, 1)

    def flag(self):
        return self.random() < 0.5


def product(t, draw):
    rows, depth, columns, batch = draw.up_to(700), draw.up_to(1200), draw.up_to(700), draw.choice([(), (), (3,)])
    if draw.flag():
        return t.nn.Linear(depth, columns, draw.flag()), [(*batch, rows, depth)]
    if draw.flag():
        return lambda left, right: left.mT @ right, [(*batch, depth, rows), (depth, columns)]
    return t.matmul, [(*batch, rows, depth), (*batch, depth, columns)]


def attention(t, draw):
    queries, keys, features, heads = draw.up_to(700), draw.up_to(700), draw.up_to(140), draw.choice([1, 2])
    shapes = [(2, 2, queries, features), (2, heads, keys, features), (2, heads, keys, draw.up_to(140))]
    attend = partial(t.nn.functional.scaled_dot_product_attention, enable_gqa=True)
    if draw.flag():
        return partial(attend, is_causal=draw.flag()), shapes
    return attend, [*shapes, (queries, keys)]


def recurrent(t, draw):
    kind, inputs, hidden = draw.choice(["RNN", "GRU", "LSTM"]), draw.up_to(300), draw.up_to(300) + 1
    options = {"proj_size": draw.randint(1, hidden - 1)} if kind == "LSTM" and draw.flag() else {}
    layer = getattr(t.nn, kind)(inputs, hidden, draw.choice([1, 2]), bidirectional=draw.flag(), **options)
    return layer, [(draw.up_to(20), draw.up_to(50), inputs)]


def convolution(t, draw):
    rank, groups, taps = draw.choice([1, 2, 2, 2, 3]), draw.choice([1, 1, 1, 2, 0]), draw.choice([1, 3, 3, 3, 4, 7])
    channels = [groups * draw.up_to([300, 160, 40][rank - 1]) for _ in range(2)]
    if not groups:
        channels = [groups := draw.up_to(100)] * 2
    stride, dilation = draw.choice([1, 1, 2]), draw.choice([1, 1, 2, 5] if rank < 3 else [1])
    reach, kind = dilation * (taps - 1), draw.choice(["Conv", "Conv", "Conv", "ConvTranspose"])
    layer = getattr(t.nn, f"{kind}{rank}d")(
        *channels, taps, stride, draw.choice([0, reach // 2]), dilation=dilation, groups=groups
    )
    return layer, [(draw.up_to(4), channels[0], *(reach + draw.up_to([900, 40, 8][rank - 1]) for _ in range(rank)))]


def normalisation(t, draw):
    shape, nn = (draw.up_to(8) + 1, 2 * draw.up_to(60), draw.up_to(40) + 2, draw.up_to(70) + 2), t.nn
    layers = [nn.BatchNorm2d(shape[1]), nn.GroupNorm(2, shape[1]), nn.LayerNorm(shape[2:]), nn.RMSNorm(shape[3], 1e-5)]
    return draw.choice([*layers, nn.InstanceNorm2d(shape[1], affine=True)]), [shape]


def pooling(t, draw):
    nn, size, window = t.nn, (draw.up_to(70), draw.up_to(70)), (draw.choice([2, 3, 5]), draw.choice([1, 2, 3]))
    layers = [
        nn.MaxPool2d(*window, draw.choice([0, 1]), draw.choice([1, 2]), ceil_mode=draw.flag()),
        nn.AvgPool2d(*window, draw.choice([0, 1]), draw.flag(), draw.flag()),
        nn.AdaptiveAvgPool2d(size),
        nn.AdaptiveMaxPool2d(size),
        nn.Upsample(size, mode=draw.choice(["bilinear", "bicubic"]), align_corners=draw.flag()),
    ]
    return draw.choice(layers), [(draw.up_to(4), draw.up_to(40), 9 + draw.up_to(90), 9 + draw.up_to(90))]


def reduction(t, draw):
    shape = draw.sample([draw.up_to(4) + 1, draw.up_to(60) + 2, draw.up_to(9000) + 2], 3)
    name = draw.choice(["sum", "mean", "var", "amax", "softmax", "log_softmax", "logsumexp", "cumsum"])
    return partial(getattr(t, name), dim=draw.randrange(3)), [shape]


FAMILIES = (product, attention, recurrent, convolution, convolution, normalisation, pooling, reduction)


def generate(t, seed, dtype="float32"):
    """A function, its inputs and its parameters, with the same values in every framework and dtype."""
    draw, rng = Sizes(seed), np.random.default_rng(seed)
    layer, shapes = FAMILIES[seed % len(FAMILIES)](t, draw)
    print(layer, shapes)

    def tensor(shape, scale=1.0):
        return t.tensor(rng.uniform(-scale, scale, tuple(shape)).astype("float32").astype(dtype))

    def function(*inputs):
        output = layer(*inputs)
        return output[0] if isinstance(output, tuple) else output

    parameters = list(layer.to(getattr(t, dtype)).parameters()) if isinstance(layer, t.nn.Module) else []
    for parameter in parameters:
        parameter.data = tensor(parameter.shape, 1 / math.sqrt(max(parameter[0].numel(), 4)))
    # Some inputs have their last two dimensions swapped in memory.
    inputs = [tensor(shape).mT.contiguous().mT if draw.random() < 0.2 else tensor(shape) for shape in shapes]
    return function, [x.requires_grad_() for x in inputs], parameters
