"""Save a model with quantized weights, and load it into one that has no weights yet."""

from __future__ import annotations

import os
from typing import IO, Any, TypeVar

from evenflame import serialization
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter
from evenflame.quantization._matrix import QuantizedWeight, keep_a_parameter
from evenflame.quantization._weights import Place, install, is_quantizable, tied_places, unwrapped

_FORMAT = "evenflame quantized weights"
_VERSION = 1

_Model = TypeVar("_Model", bound=Module)
_File = str | os.PathLike[str] | IO[bytes]


def _tensors_of(model: Module) -> dict[str, Tensor]:
    """Unlike a state dict, this has the buffers that are not persistent, which a model on the meta device lacks too."""
    return dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers(remove_duplicate=False))


def _float_path(path: str) -> str:
    return path.removesuffix("quantized_weight") + "weight" if path.endswith("quantized_weight") else path


def save_weights(model: Module, f: _File) -> None:
    """Write all the tensors of a model that `quantize_weights` or `quantize_dynamic` changed, for `load_weights`.

    Args:
        f: a path, or a binary file.

    Example:
        >>> model = nn.Sequential(nn.Linear(64, 8))
        >>> ef.quantization.quantize_weights(model, bits=8) is model
        True
        >>> ef.quantization.save_weights(model, "weights.pt")
    """
    if not isinstance(model, Module):
        raise TypeError(f"save_weights: expected a module, but got {type(model).__name__}.")
    model = unwrapped(model)
    weights: dict[QuantizedWeight, list[str]] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, QuantizedWeight):
            weights.setdefault(module, []).append(path)
    inner = {f"{path}.{name}" for weight, paths in weights.items() for path in paths for name in _tensors_of(weight)}
    others: dict[int, dict[str, Any]] = {}
    for path, tensor in _tensors_of(model).items():
        if path not in inner:
            others.setdefault(id(tensor), {"paths": [], "tensor": tensor.detach()})["paths"].append(path)
    quantized = [
        {"paths": list(map(_float_path, paths)), "dtype": weight.dtype, "state": dict(weight.state_dict())}
        for weight, paths in weights.items()
    ]
    saved = {"format": _FORMAT, "version": _VERSION, "quantized": quantized, "others": list(others.values())}
    serialization.save(saved, f)


def load_weights(model: _Model, f: _File) -> _Model:
    """Give a model the tensors that `save_weights` wrote, quantizing the same layers, and return it.

    Build `model` on the meta device, and its float weights never take any memory.

    Example:
        >>> quantized = ef.quantization.quantize_weights(nn.Sequential(nn.Linear(64, 8)))
        >>> ef.quantization.save_weights(quantized, "model.q4.pt")
        >>> with ef.device("meta"):
        ...     model = nn.Sequential(nn.Linear(64, 8))
        >>> model = ef.quantization.load_weights(model, "model.q4.pt").eval()
    """
    places = {place.path: place for tied in tied_places("load_weights", model) for place in tied}
    saved = serialization.load(f)
    if not isinstance(saved, dict) or saved.get("format") != _FORMAT:
        raise ValueError("load_weights: this is not a file that evenflame.quantization.save_weights wrote.")
    if saved["version"] != _VERSION:
        raise ValueError(f"load_weights: the file has version {saved['version']}, which needs a newer evenflame.")
    own = _tensors_of(unwrapped(model))
    stored = {path for entry in saved["quantized"] + saved["others"] for path in entry["paths"]}
    if stored != own.keys():
        raise ValueError(
            f"load_weights: the file is for another model. It lacks {sorted(own.keys() - stored)[:5]}, "
            f"and the model lacks {sorted(stored - own.keys())[:5]} (at most five of each are shown)."
        )
    # Nothing is changed until all is known to fit.
    weights = [_restored(entry, places) for entry in saved["quantized"]]
    for entry in saved["others"]:
        for path in entry["paths"]:
            _check_shape(path, entry["tensor"].shape, own[path].shape)
    for entry, weight in zip(saved["quantized"], weights, strict=True):
        install([places[path] for path in entry["paths"]], weight)
    for entry in saved["others"]:
        _assign(unwrapped(model), entry["paths"], entry["tensor"], own)
    keep_a_parameter(model)
    return model


def _check_shape(path: str, stored: Any, wanted: Any) -> None:
    if list(stored) != list(wanted):
        raise ValueError(f"load_weights: {path} has shape {list(stored)} in the file, but {list(wanted)} in the model.")


def _restored(entry: dict[str, Any], places: dict[str, Place]) -> QuantizedWeight:
    _, bits, group_size, *shape = entry["state"]["layout"].tolist()
    for path in entry["paths"]:
        if path not in places or not is_quantizable(places[path]):
            raise ValueError(f"load_weights: {path} is quantized in the file, but its layer in the model cannot be.")
        empty = places[path].tensor.new_empty(places[path].tensor.shape, dtype=entry["dtype"], device="meta")
        weight = places[path].quantized(empty, bits, group_size)
        _check_shape(path, shape, weight.shape)
    weight.load_state_dict(entry["state"], assign=True)
    return weight


def _assign(model: Module, paths: list[str], tensor: Tensor, own: dict[str, Tensor]) -> None:
    """All the paths get one object, so that ties hold."""
    first = own[paths[0]]
    if isinstance(first, Parameter):
        tensor = Parameter(tensor, first.requires_grad)
    for path in paths:
        owner, _, attribute = path.rpartition(".")
        setattr(model.get_submodule(owner), attribute, tensor)
