"""ONNX's operators in terms of ours, one family to a module."""

from evenflame.onnx._operators import (
    attention,
    contrib,
    control,
    convolution,
    detection,
    elementwise,
    indexing,
    normalization,
    pooling,
    primitives,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    retired,
    sequences,
    shapes,
    signals,
)
from evenflame.onnx._operators.registry import TRANSLATIONS
