"""PyTorch's `quantize_dynamic`, on the kernels of `quantize_weights`."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from evenflame._core import dtypes
from evenflame.nn.modules.linear import Linear
from evenflame.nn.modules.module import Module
from evenflame.nn.modules.rnn import GRU, LSTM, RNNBase
from evenflame.quantization._weights import Place, is_quantizable, quantize_places, tied_places

_Model = TypeVar("_Model", bound=Module)
_GROUP_SIZE = 128


@dataclass(frozen=True)
class _DynamicConfig:
    """Stands for PyTorch's choices of observer. Here every group of every row has a scale of its own anyway."""


default_dynamic_qconfig = per_channel_dynamic_qconfig = _DynamicConfig()


def quantize_dynamic(
    model: _Model,
    qconfig_spec: Collection[type | str] | None = None,
    dtype: dtypes.dtype = dtypes.int8,
    mapping: None = None,
    inplace: bool = False,
) -> _Model:
    """Return a copy of `model` in evaluation mode, whose `Linear`, `LSTM` and `GRU` layers have 8-bit weights.

    Activations are quantized as they arrive, each row by itself. So unlike in PyTorch, a sample's result does not
    depend on the rest of its batch.

    Args:
        qconfig_spec: the classes or names of the layers to quantize, or a dict from those to `default_dynamic_qconfig`,
            or to None for layers to leave. A name covers all the layers below it.
        dtype: `int8`, or `torch.qint8` under the alias.
        inplace: whether to change `model` itself.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> quantized = ef.quantization.quantize_dynamic(model, {nn.Linear})
        >>> ef.allclose(quantized(x), model(x), atol=0.1)
        True
    """
    # `torch.qint8` is only a name: no tensor has that type here.
    if dtype is not dtypes.int8 and getattr(dtype, "__name__", None) != "qint8":
        raise NotImplementedError(f"quantize_dynamic: dtype must be qint8, but got {dtype}. For 16 bits, use .half().")
    if mapping is not None:
        raise NotImplementedError("quantize_dynamic: a mapping to other classes of layer is not supported.")
    spec = {Linear, LSTM, GRU} if qconfig_spec is None else qconfig_spec
    configs = spec if isinstance(spec, Mapping) else dict.fromkeys(spec, default_dynamic_qconfig)
    if isinstance(spec, str) or any(x not in (None, default_dynamic_qconfig) for x in configs.values()):
        raise ValueError(f"quantize_dynamic: qconfig_spec must hold classes or names of layers, but got {spec!r}.")
    if not inplace:
        model = copy.deepcopy(model)
    chosen = []
    for tied in tied_places("quantize_dynamic", model):
        # As in PyTorch, a head is quantized although the embedding that it is tied to is not.
        if places := [place for place in tied if _is_chosen(model, place, configs)]:
            chosen.append(places)
    quantize_places("quantize_dynamic", chosen, 8, _GROUP_SIZE)
    return model.eval()


def _is_chosen(model: Module, place: Place, configs: Mapping[Any, Any]) -> bool:
    """The innermost module that `configs` mentions decides, by its name or else by its class."""
    if not (is_quantizable(place) and isinstance(place.layer, (Linear, RNNBase))):
        return False
    names = place.path.split(".")[:-1]
    for depth in range(len(names), -1, -1):
        path = ".".join(names[:depth])
        for key in (path, type(model.get_submodule(path))):
            if key in configs:
                return configs[key] is not None
    return False
