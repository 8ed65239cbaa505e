"""Models whose convolutions and linear layers run on oneDNN."""

from __future__ import annotations

import copy
import functools
from typing import Any

from evenflame._core import dtypes
from evenflame._core.tensor import Tensor
from evenflame.nn.modules import conv
from evenflame.nn.modules.linear import Linear
from evenflame.nn.modules.module import Module

__all__ = ["to_mkldnn"]

_LAYERS = (
    Linear,
    conv.Conv1d,
    conv.Conv2d,
    conv.Conv3d,
    conv.ConvTranspose1d,
    conv.ConvTranspose2d,
    conv.ConvTranspose3d,
)


def to_mkldnn(module: Module, dtype: dtypes.dtype = dtypes.float32) -> Module:
    """Return a copy for inference, which reorders each weight once.

    Each of its layers takes ordinary tensors or those of `Tensor.to_mkldnn`, and answers in kind.
    """
    if dtype is not dtypes.float32:
        raise NotImplementedError(f"to_mkldnn: only float32 runs on oneDNN, but got {dtype}.")
    converted = copy.deepcopy(module).requires_grad_(False)
    for layer in converted.modules():
        if isinstance(layer, _LAYERS):
            vars(layer)["forward"] = functools.partial(_forward, layer)
    return converted


def _forward(layer: Any, input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    result = type(layer).forward(layer, input.to_mkldnn(), *arguments, **keywords)
    return result if input.is_mkldnn else result.to_dense()
