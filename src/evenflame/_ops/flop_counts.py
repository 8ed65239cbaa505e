"""How many multiplications and additions the products make, by the usual convention.

A multiply-add counts as two, whatever method the kernel really uses. Elementwise work and masks count for nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflame._core.primitive import Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._ops.attention.primitives import Attend, AttendGradient
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution, WeightGradient
from evenflame._ops.products.grouped import GroupedRowsMatMul, GroupedTermsMatMul
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.quantized import IntegerConvolution, IntegerLinear
from evenflame._ops.recurrent.primitives import Recurrence, RecurrenceGradient
from evenflame._ops.sparse.products import SampledMatMul, SparseMatMul
from evenflame._ops.weight_only import QuantizedGroupedLinear, QuantizedLinear


def multiply_adds(primitive: Primitive, operands: Sequence[Any], results: Sequence[Tensor]) -> tuple[str, int] | None:
    """PyTorch's name for the operator that does this work, and the count. None if the primitive is no product."""
    outputs = results[0]._type.numel if results else 0
    match primitive:
        case MatMul():
            left, right, bias = operands
            name = "bmm" if right.ndim > 2 else "mm" if bias is None else "addmm"
            return name, outputs * left.shape[-2 if primitive.transposes_left else -1]
        case IntegerLinear() | QuantizedLinear():
            return "mm", outputs * operands[0].shape[-1]
        case GroupedRowsMatMul() | QuantizedGroupedLinear():
            return "_grouped_mm", outputs * operands[0].shape[-1]
        case GroupedTermsMatMul():
            return "_grouped_mm", operands[0].numel() * operands[1].shape[-1]
        case Convolution() | IntegerConvolution():
            return "convolution", outputs * math.prod(operands[1].shape[1:])
        case TransposedConvolution():
            return "convolution", operands[0].numel() * math.prod(operands[1].shape[1:])
        case WeightGradient():
            return "convolution", operands[1].numel() * math.prod(results[0].shape[1:])
        case Attend() | AttendGradient():
            query, key, value = operands[:3]
            batch = broadcast_shape(primitive.name, *(x.shape[:-2] for x in (query, key, value)))
            scores = math.prod(batch) * query.shape[-2] * key.shape[-2]
            # The gradient computes the scores again, and then one product for each of its four results.
            with_keys, with_values = (1, 1) if isinstance(primitive, Attend) else (3, 2)
            return "scaled_dot_product_attention", scores * (with_keys * key.shape[-1] + with_values * value.shape[-1])
        case Recurrence():
            steps = math.prod(operands[0].shape[:-1])
            return "rnn", steps * sum(x.numel() for x in operands[4:] if x is not None and x.ndim == 2)
        case RecurrenceGradient():
            steps = math.prod(operands[0].shape[:-1])
            return "rnn", steps * sum(x.numel() for x in operands[-2:] if x is not None)
        case SparseMatMul() | SampledMatMul():
            return "sparse_mm", operands[1].numel() * operands[3].shape[1]
    return None
