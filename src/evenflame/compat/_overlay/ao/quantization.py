"""Dynamic quantization, which evenflame has in `evenflame.quantization`."""

from evenflame.quantization import default_dynamic_qconfig, per_channel_dynamic_qconfig, quantize_dynamic

__all__ = ["default_dynamic_qconfig", "per_channel_dynamic_qconfig", "quantize_dynamic"]
