"""Products and embeddings whose weights alone are quantized, in blocks of 2, 4 or 8 bits a value."""

from __future__ import annotations

import evenflame as ef
from evenflame import Tensor
from evenflame._core.shapes import wrap_dim
from evenflame._ops.weight_only import DequantizedLinear, PackedMatrix
from evenflame.nn import functional as F
from evenflame.onnx._operators.indexing import gather
from evenflame.onnx._operators.products import matmul
from evenflame.onnx._operators.registry import choice, extension, translates

_VALUES_PER_BYTE = {2: 4, 4: 2, 8: 1}

# What each 4-bit code of bitsandbytes stands for: a tiny float, or a quantile of the normal distribution.
_FP4 = (0.0, 1 / 192, 2 / 3, 1.0, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0)
_NF4_POSITIVE = (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0)
_CODEBOOKS = {0: (*_FP4, *(-x for x in _FP4)), 1: (*_NF4, *_NF4_POSITIVE)}


def unpacked(packed: Tensor, bits: int) -> Tensor:
    """One byte for each value along the last dimension. A byte's lowest bits hold its first value."""
    count = choice("bits", bits, _VALUES_PER_BYTE)
    if count == 1:
        return packed
    return ef.stack([(packed >> bits * at) & ((1 << bits) - 1) for at in range(count)], -1).flatten(-2)


def blocks_of(
    weight: Tensor, scales: Tensor, zero_points: Tensor | None, rows: int, terms: int, bits: int, block_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs of MatMulNBits as a code for each weight, and a scale and a zero point for each block of a row."""
    blocks = -(-terms // max(block_size, 1))
    if (weight.numel() * 8, scales.numel()) != (rows * blocks * block_size * bits, rows * blocks):
        raise ValueError(
            f"{weight._type} and {scales._type} do not hold {rows} x {terms} weights of {bits} bits, "
            f"in blocks of {block_size}."
        )
    scales = scales.reshape(rows, blocks)
    if zero_points is None:
        zeros = ef.full_like(scales, 1 << (bits - 1))
    elif zero_points.dtype is ef.uint8:
        zeros = unpacked(zero_points.reshape(rows, -(-blocks * bits // 8)), bits)[:, :blocks].half()
    else:
        zeros = zero_points.reshape(rows, blocks)
    return unpacked(weight.reshape(rows, -1), bits)[:, :terms], scales, zeros


@translates("evenflame.PackedMatMul")
def packed_matmul(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    bias: Tensor | None = None,
    *,
    layout: tuple[int, int, int, int],
    rounds_input: bool,
) -> Tensor:
    """A product with constant weights, which were laid out when the model was loaded."""
    matrix = PackedMatrix(codes, scales, zeros, *layout)
    if rounds_input:
        return matrix.linear(x, bias)
    if x.dtype is ef.float32 and matrix.columns % 8 == 0 < x.numel():
        return DequantizedLinear(*layout)(x, codes, scales, zeros, bias)
    return F.linear(x, matrix.dequantize(x.dtype), bias)


@extension("com.microsoft.MatMulNBits", only={"weight_prepacked": 0})
def matmul_n_bits(
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    block_of_row: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # The least precision that activations may be given. We keep theirs.
    bits: int = 4,
) -> Tensor:
    """The forms that are not laid out at load: weights that are inputs, or rows that are out of order."""
    codes, scales, zeros = blocks_of(weight, scales, zero_points, N, K, bits, block_size)
    blocks = ef.arange(K) // block_size if block_of_row is None else block_of_row[:K]
    real = (codes.float() - gather(zeros.float(), blocks, axis=1)) * gather(scales.float(), blocks, axis=1)
    return matmul(x, real.to(x.dtype).T, bias)


@extension("com.microsoft.MatMulBnb4", only={"transB": 1, "training_mode": 0})
def matmul_bitsandbytes(
    x: Tensor, weight: Tensor, scales: Tensor, *, K: int, N: int, block_size: int, quant_type: int
) -> Tensor:
    """Blocks run on from row to row, and a byte's high bits hold its first code. The weights are held as floats."""
    count = N * K
    if block_size < 1 or (weight.numel(), scales.numel()) != (-(-count // 2), blocks := -(-count // block_size)):
        raise ValueError(f"{weight._type} and {scales._type} do not hold {N} x {K} weights in blocks of {block_size}.")
    codes = unpacked(weight.reshape(-1, 1), 4).flip(-1).reshape(-1)[:count]
    codebook = ef.tensor(choice("quant_type", quant_type, _CODEBOOKS), dtype=ef.float32)
    real = gather(codebook, codes.int()) * scales.float().reshape(blocks, 1).expand(-1, block_size).reshape(-1)[:count]
    return matmul(x, real.to(x.dtype).reshape(N, K).T)


@extension("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    widened: int = 0,
) -> Tensor:
    """A table of uint8 is packed along its last dimension, unless the reader has `widened` it from uint4."""
    gathered, blocked = (wrap_dim("axis", axis, table.ndim) for axis in (gather_axis, quantize_axis))
    bits = 8 if widened else bits
    block_of_row = indices
    if gathered == blocked:
        block_of_row = indices.where(indices >= 0, indices + table.shape[gathered]) // block_size
    values = unpacked(gather(table, indices, axis=gathered), bits).float()

    def for_each_value(per_block: Tensor) -> Tensor:
        rows = gather(per_block, block_of_row, axis=gathered).float()
        if gathered == blocked:
            return rows
        axis = blocked if blocked < gathered else blocked + indices.ndim - 1
        return gather(rows, ef.arange(values.shape[axis]) // block_size, axis=axis)

    default_zero = 0 if widened else 1 << (bits - 1)
    zeros = default_zero if zero_points is None else for_each_value(unpacked(zero_points, bits))
    return ((values - zeros) * for_each_value(scales)).to(scales.dtype)
