"""ONNX Runtime's own operators, which its optimizers and quantizers write into files for CPUs."""

from evenflame.onnx._operators.contrib import attention, fused, normalization, quantized, weight_only
