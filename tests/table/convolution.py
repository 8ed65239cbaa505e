"""Convolutions, padding and patches. The shapes between them reach every kernel."""

import numpy as np

from tests.convolution_reference import Geometry
from tests.table.case import Case, floats, integers


def plain(label, shape, weight, stride=1, padding=0, dilation=1, groups=1, grad=2, dtype=None):
    rank = len(shape) - 2
    geometry = Geometry(*(x if isinstance(x, tuple) else (x,) * rank for x in (stride, padding, dilation)), groups)
    return Case(
        f"conv{rank}d-{label}",
        lambda t, x, w, b: getattr(t, f"conv{rank}d")(x, w, b, stride, padding, dilation, groups),
        *(floats(*size, dtype=dtype) for size in (shape, weight, weight[:1])),
        reference=lambda x, w, b: geometry.convolve(x, w) + b.reshape(-1, *[1] * rank),
        batch=1,
        grad=grad,
    )


def transposed(label, shape, weight, stride, padding=0, output_padding=0, groups=1, dilation=1):
    name = f"conv_transpose{len(shape) - 2}d"
    return Case(
        f"{name}-{label}",
        lambda t, x, w, b: getattr(t, name)(x, w, b, stride, padding, output_padding, groups, dilation),
        *(floats(*size) for size in (shape, weight, [weight[1] * groups])),
        batch=1,
    )


def padded(mode, label, shape, pad):
    widths = [(0, 0)] * (len(shape) - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2], strict=True))
    numpy_mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return Case(
        f"pad-{mode}_{label}",
        lambda t, x: t.nn.functional.pad(x, pad, mode),
        floats(*shape),
        reference=(lambda x: np.pad(x, widths, numpy_mode)) if min(pad) >= 0 else None,
        batch=1,
    )


def gradients_alone(t, x, weight, grad):
    settings = 2, 1, (1, 2), 2
    return (
        t.nn.grad.conv2d_input(x.shape, weight, grad, *settings),
        t.nn.grad.conv2d_weight(x, weight.shape, grad, *settings),
    )


CASES = [
    plain("dilated", (2, 3, 40), (12, 3, 3), padding=8, dilation=8),
    plain("only_padding_under_some_windows", (2, 2, 3), (12, 2, 2), stride=2, padding=5),
    plain("uneven_settings", (2, 5, 9, 8), (12, 5, 3, 2), (2, 1), (1, 2), (1, 3)),
    plain("grouped", (2, 6, 7, 7), (4, 3, 3, 3), padding=2, dilation=2, groups=2),
    plain("depthwise", (2, 18, 9, 11), (18, 1, 3, 3), padding=1, groups=18),
    plain("pointwise", (2, 7, 12, 13), (9, 7, 1, 1)),
    plain("few_outputs", (2, 9, 11, 12), (2, 9, 3, 3), stride=2, padding=1),
    plain("winograd", (2, 32, 5, 7), (33, 32, 3, 3), padding=(1, 2), dilation=(1, 2), grad=1),
    plain("several_blocks", (2, 70, 5, 5), (12, 70, 2, 2), padding=1, grad=1),
    plain("strided", (2, 2, 5, 6, 4), (12, 2, 2, 3, 2), stride=2, padding=1),
    plain("bfloat16", (2, 3, 6, 6), (12, 3, 3, 3), grad=0, dtype="bfloat16"),
    plain("float16", (2, 3, 6, 6), (12, 3, 3, 3), grad=0, dtype="float16"),
    Case("conv2d-empty_batch", lambda t, x, w: t.conv2d(x, w), floats(0, 3, 5, 5), floats(4, 3, 3, 3), grad=1),
    Case("conv1d-unbatched_valid", lambda t, x, w: t.conv1d(x, w, padding="valid"), floats(3, 9), floats(12, 3, 3)),
    Case(
        "conv2d-same",
        lambda t, x, w: t.conv2d(x, w, padding="same", dilation=(1, 2)),
        floats(2, 3, 6, 7),
        floats(12, 3, 3, 4),
        batch=1,
    ),
    transposed("stride_beyond_kernel", (2, 3, 5), (3, 12, 2), 4, output_padding=3),
    transposed("doubling", (2, 12, 4, 5), (12, 3, 4, 4), 2, 1),
    transposed("grouped_dilated", (2, 4, 4, 5), (4, 3, 3, 2), (2, 1), (1, 0), (1, 1), 2, (1, 2)),
    transposed("strided", (2, 2, 3, 2, 3), (2, 12, 2, 3, 1), 2, (0, 1, 0), 1),
    Case(
        "convolution-transposed",
        lambda t, x, w: t.convolution(x, w, None, [2], [1], [1], True, [1], 1),
        floats(2, 3, 5),
        floats(3, 12, 3),
    ),
    Case(
        "conv2d_input-and_weight", gradients_alone, floats(2, 4, 6, 7).fixed(), floats(6, 2, 3, 3), floats(2, 6, 3, 3)
    ),
    *(
        padded(mode, *row)
        for mode in ("constant", "reflect", "replicate", "circular")
        for row in [
            ("line", (2, 3, 5), (4, 2)),
            ("corners", (2, 3, 4, 5), (1, 3, 2, 0)),
            ("volume", (2, 1, 3, 4, 3), (1, 2, 0, 1, 2, 2)),
            ("negative", (2, 3, 5, 6), (-2, 3, 1, -1)),
        ]
    ),
    Case("pad-value", lambda t, x: t.nn.functional.pad(x, (1, 0, -1, 2), value=-1.5), floats(3, 4)),
    Case("pad-integers", lambda t, x: t.nn.functional.pad(x, (2, 1), value=7), integers(0, 5, 2, 3), batch=1),
    Case(
        "unfold-patches", lambda t, x: t.nn.functional.unfold(x, (2, 3), (2, 1), 1, (1, 2)), floats(2, 3, 5, 6), batch=1
    ),
    Case("unfold-unbatched", lambda t, x: t.nn.functional.unfold(x, 2), floats(2, 3, 4)),
    Case(
        "fold-overlapping",
        lambda t, x: t.nn.functional.fold(x, (5, 6), (2, 3), (2, 1), 1, (1, 2)),
        floats(2, 12, 15),
        batch=1,
    ),
    Case("fold-unbatched", lambda t, x: t.nn.functional.fold(x, (3, 4), 2), floats(8, 6)),
]
