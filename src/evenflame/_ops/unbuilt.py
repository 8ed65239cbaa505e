"""Methods of PyTorch's tensors that evenflame lacks, so that a program is told so.

A `Tensor.__getattr__` could say the same, but would slow every attribute that does exist.
"""

from __future__ import annotations

from typing import Any

from evenflame._core.methods import Methods

_REASONS = {
    "it has no blocked sparse layouts": "to_sparse_bsr to_sparse_bsc",
    "use sparse.mm and to_sparse": "smm sspaddmm",
    "quantization is by layer, in evenflame.quantization": "dequantize int_repr qscheme q_scale q_zero_point "
    "q_per_channel_axis q_per_channel_scales q_per_channel_zero_points",
    "it has only the CPU": "record_stream xpu",
    "use untyped_storage": "storage_type",
    "it has no nested tensors": "to_padded_tensor",
    "it has no complex32": "chalf",
    "use evenflame.digest": "hash_tensor",
}


def _lacking(name: str, reason: str) -> property:
    def refuse(self: Any) -> None:
        raise AttributeError(f"evenflame lacks torch.Tensor.{name}: {reason}.")

    return property(refuse)


for _reason, _names in _REASONS.items():
    for _name in _names.split():
        if not hasattr(Methods, _name):
            setattr(Methods, _name, _lacking(_name, _reason))
