"""Make models smaller and faster with integers.

`quantize_weights` stores weights in 8 or 4 bits and needs no samples, which suits language models. `quantize` turns
convolutions and linears into int8, with ranges that it measures on sample inputs.
"""

from evenflame.quantization._dynamic import default_dynamic_qconfig, per_channel_dynamic_qconfig, quantize_dynamic
from evenflame.quantization._experts import QuantizedExperts
from evenflame.quantization._files import load_weights, save_weights
from evenflame.quantization._matrix import QuantizedWeight
from evenflame.quantization._model import QuantizedModel
from evenflame.quantization._quantize import quantize
from evenflame.quantization._weights import quantize_weights

__all__ = [
    "QuantizedExperts",
    "QuantizedModel",
    "QuantizedWeight",
    "default_dynamic_qconfig",
    "load_weights",
    "per_channel_dynamic_qconfig",
    "quantize",
    "quantize_dynamic",
    "quantize_weights",
    "save_weights",
]
