"""Lay out a file's 4-bit and 8-bit weights for the weight-only kernels, once, so that no float copy is kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import evenflame as ef
from evenflame._core.tensor import Tensor
from evenflame._kernels.weight_only import MAX_GROUP_SIZE
from evenflame._ops.weight_only import PackedMatrix
from evenflame.onnx._graph import Node
from evenflame.onnx._known import frozen
from evenflame.onnx._operators.contrib.weight_only import blocks_of
from evenflame.onnx._patterns import replacement

_INT8_ACTIVATIONS = 4  # The accuracy_level of MatMulNBits that allows them.
_GROUP_OF_WHOLE_ROWS = 128


def with_packed_weights(nodes: Sequence[Node], constants: dict[str, Any]) -> list[Node]:
    """Nodes that are no longer used are left in. `constants` gains the packed weights."""
    makers = {name: node for node in nodes for name in node.outputs}
    result = []
    for node in nodes:
        matrix = None
        if node.op == "com.microsoft.MatMulNBits" and node.translation:
            matrix = _of_n_bit_product(node, constants)
        elif node.op == "MatMul" and node.inputs[1] in makers:
            matrix = _of_conversion(makers[node.inputs[1]], constants)
        result.append(node if matrix is None else _packed_product(node, matrix, constants))
    return result


def _packed_product(node: Node, matrix: PackedMatrix, constants: dict[str, Any]) -> Node:
    parts = {"codes": matrix.codes, "scales": matrix.scales, "zeros": matrix.zeros}
    names = ["" if x is None else f"{node.outputs[0]}#{part}" for part, x in parts.items()]
    constants.update({name: frozen(x) for name, x in zip(names, parts.values(), strict=True) if x is not None})
    rounds_input = node.attributes.get("accuracy_level") == _INT8_ACTIVATIONS
    inputs = [node.inputs[0], *names, *node.inputs[5:6]]
    return replacement(node, "evenflame.PackedMatMul", inputs, layout=tuple(matrix[3:]), rounds_input=rounds_input)


def _constant_inputs(names: Sequence[str], constants: dict[str, Any]) -> list[Any] | None:
    values = [constants.get(name) for name in names]
    return values if all(isinstance(x, Tensor) or not name for name, x in zip(names, values, strict=True)) else None


def _fits_kernels(block_size: int) -> bool:
    return block_size % 8 == 0 and 0 < block_size <= MAX_GROUP_SIZE


def _of_n_bit_product(node: Node, constants: dict[str, Any]) -> PackedMatrix | None:
    stored, options = _constant_inputs(node.inputs[1:4], constants), node.attributes
    if stored is None or node.inputs[4] or not _fits_kernels(options["block_size"]):
        return None
    bits = options.get("bits", 4)
    weight, scales, zero_points = stored
    codes, scales, zeros = blocks_of(
        weight, scales, zero_points, options["N"], options["K"], bits, options["block_size"]
    )
    has_usual_zeros = zero_points is None and bits != 2
    return PackedMatrix.from_codes(
        codes, scales, None if has_usual_zeros else zeros, max(bits, 4), options["block_size"]
    )


def _of_conversion(node: Node, constants: dict[str, Any]) -> PackedMatrix | None:
    """Of a DequantizeLinear whose blocks run along the terms of a product, or whose values have under 8 bits."""
    if node.op != "DequantizeLinear" or not node.translation or node.attributes.get("output_dtype"):
        return None
    stored = _constant_inputs((*node.inputs, "")[:3], constants)
    if stored is None or stored[0].ndim != 2 or stored[0].dtype not in (ef.int8, ef.uint8) or not stored[0].numel():
        return None
    values, scales, zero_points = stored
    (terms, columns), block_size = values.shape, node.attributes.get("block_size", 0)
    axis, is_narrow = node.attributes.get("axis", 1) % 2, node.inputs[0].endswith("#bytes")
    if block_size:
        if axis != 0 or not _fits_kernels(block_size) or scales.shape != (-(-terms // block_size), columns):
            return None
    elif not is_narrow or not (scales.numel() == 1 or (axis == 1 and scales.shape == (columns,))):
        return None
    block_size, bits = block_size or _GROUP_OF_WHOLE_ROWS, 4 if is_narrow else 8
    shape = -(-terms // block_size), columns
    offset = 1 << (bits - 1) if values.dtype is ef.int8 else 0  # The kernels' codes are unsigned.
    zeros = ef.zeros(()) if zero_points is None else zero_points.float()
    codes = (values.short() + offset).byte()
    return PackedMatrix.from_codes(codes.T, scales.expand(shape).T, (zeros + offset).expand(shape).T, bits, block_size)
