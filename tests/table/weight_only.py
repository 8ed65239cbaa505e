"""Products with matrices that are stored in 4 or 8 bits."""

import numpy as np

from evenflame._ops.weight_only import PackedMatrix, QuantizedGroupedLinear
from tests.table.case import Case, floats, integers, uniform


def by_the_rule(x, codes, scales, zeros, group_size):
    """The stated arithmetic, with float64 for each fused multiply-add. `zeros` has the shape of `scales`."""
    x, total = x.astype(np.float32), np.zeros((*x.shape[:-1], len(codes)), np.float32)
    for group, first in enumerate(range(0, x.shape[-1], group_size)):
        part, weights = x[..., first : first + group_size], codes[:, first : first + group_size].astype(np.int64)
        x_scale = np.abs(part).max(-1, keepdims=True) / np.float32(127)
        x_codes = np.rint(part / np.where(x_scale == 0, 1, x_scale)).astype(np.int64)
        dot = x_codes @ weights.T - zeros[:, group].astype(np.float32) * x_codes.sum(-1, keepdims=True)
        scale = scales[:, group].astype(np.float32) * x_scale
        total = (dot.astype(np.float32).astype(np.float64) * scale + total).astype(np.float32)
    return total


def _linear(label, batch, rows, columns, bits, group_size, has_zeros=False):
    groups = -(-columns // group_size)

    def run(t, x, bias, codes, scales, zeros=None):
        return PackedMatrix.from_codes(codes, scales.float(), zeros, bits, group_size).linear(x.float(), bias.float())

    def reference(x, bias, codes, scales, zeros=None):
        zeros = np.full(scales.shape, 1 << bits - 1) if zeros is None else zeros
        return by_the_rule(x, codes, scales, zeros, group_size) + bias.astype(np.float32)

    inputs = [floats(*batch, columns), floats(rows), integers(0, 1 << bits, rows, columns, dtype="uint8")]
    inputs += [floats(rows, groups, scale=0.01), *[uniform(0, 1 << bits, rows, groups)] * has_zeros]
    return Case(
        f"quantized_linear-{label}", run, *inputs, reference=reference, batch=1, grad=0, tolerance=0, like_torch=False
    )


def _grouped(bits, ends, outputs, columns=75, group_size=32):
    padded = -(-outputs // 16) * 16
    rows = len(ends) * padded

    def run(t, x, codes, scales):
        packed = PackedMatrix.from_codes(codes, scales.float(), None, bits, group_size)
        product = QuantizedGroupedLinear(bits, group_size, rows, columns, outputs)
        return product(x.float(), packed.codes, packed.scales, t.tensor(ends, dtype=t.int32))

    def reference(x, codes, scales):
        zeros = np.full(scales.shape, 1 << bits - 1)
        experts = [slice(first, first + outputs) for first in range(0, rows, padded)]
        pairs = zip(np.split(x, ends[:-1]), experts, strict=True)
        return np.concatenate([by_the_rule(part, codes[at], scales[at], zeros[at], group_size) for part, at in pairs])

    inputs = [floats(ends[-1], columns), integers(0, 1 << bits, rows, columns, dtype="uint8")]
    inputs.append(floats(rows, -(-columns // group_size), scale=0.01))
    name = f"quantized_grouped_linear-{bits} bits"
    return Case(name, run, *inputs, reference=reference, grad=0, tolerance=0, like_torch=False)


def _round_trip(bits):
    def run(t, index, weight):
        return PackedMatrix.quantize(weight, bits, 32).dequantize(weight.dtype, index)

    return Case(
        f"quantize_weight-{bits} bits",
        run,
        integers(0, 21, 3, 5),
        floats(21, 75),
        reference=lambda index, weight: weight[index.astype(np.int64)],
        batch=1,
        grad=0,
        tolerance=2.0 ** (1.5 - bits),
        like_torch=False,
    )


CASES = [
    _linear("4 bits, ragged", (11,), 70, 75, 4, 32),
    _linear("8 bits, ragged", (3, 1), 70, 75, 8, 32),
    _linear("4 bits, zero points and long groups", (2,), 17, 200, 4, 128, has_zeros=True),
    _linear("8 bits, zero points and short groups", (2,), 17, 50, 8, 24, has_zeros=True),
    _linear("4 bits, one row", (1,), 70, 75, 4, 32),
    _linear("8 bits, one row", (1,), 70, 75, 8, 32),
    _grouped(4, [1, 1, 4, 5, 141, 143], 70),
    _grouped(8, [3, 4, 15], 17),
    _round_trip(4),
    _round_trip(8),
]
