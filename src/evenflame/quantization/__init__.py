"""Turn a model's convolutions and linears into int8, with ranges that are measured on sample inputs."""

from evenflame.quantization._model import QuantizedModel
from evenflame.quantization._quantize import quantize

__all__ = ["QuantizedModel", "quantize"]
