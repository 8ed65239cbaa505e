"""What PyTorch's pickles hold for an object, where that differs from what the object keeps here."""

from __future__ import annotations

import copyreg
import functools
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from evenflame import nn
from evenflame._core import devices, dtypes, twister_state
from evenflame._core.generator import Generator
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, META, Size
from evenflame._ops import return_types
from evenflame._ops.pickling import user_attributes
from evenflame._ops.sparse.tensor import SparseTensor
from evenflame._ops.untyped_storage import UntypedStorage
from evenflame.nn.modules.conv import _Conv
from evenflame.serialization._names import Name, stored_name

Reduction = tuple[Any, ...]
"""As `__reduce__` returns it. What it calls may be a `Name`."""
IsLabelled = Callable[[UntypedStorage, dtypes.dtype], bool]
"""Offers a dtype for a storage to be written under, and tells whether it will be."""


def reduce_as_pytorch(x: Any, is_labelled: IsLabelled) -> Reduction | None:
    """None if the object's own reduction serves."""
    if isinstance(x, Tensor):
        return _reduce_tensor(x, is_labelled)
    if type(x) is Size:
        return Size, (tuple(x),)
    if type(x) is devices.layout:
        return Name("torch.serialization", "_get_layout"), (str(x),)
    if type(x) is Generator:
        state = ops.tensor(list(twister_state.encode(x._seed, x._draws)), dtype=dtypes.uint8, device="cpu")
        return Generator, (x.device,), (x.initial_seed(), None, state)
    if isinstance(x, return_types._Result):
        return type(x), (tuple(x), {})
    if isinstance(x, nn.Module) and (extras := _attributes_that_pytorch_reads(x)):
        return _with_attributes(x.__reduce_ex__(2), extras)
    name = x.__name__ if isinstance(x, types.FunctionType) else ""
    if name and not stored_name(x, name) and getattr(Tensor, name, None) is x:
        return getattr, (Tensor, name)
    return None


def _with_attributes(reduction: Any, extras: dict[str, Any]) -> Reduction | None:
    if reduction[0] is not copyreg.__newobj__ or not isinstance(reduction[2], dict):  # type: ignore[attr-defined]
        return None  # A subclass pickles itself in its own way.
    return *reduction[:2], reduction[2] | extras


def _attributes_that_pytorch_reads(module: nn.Module) -> dict[str, Any]:
    """Its layers compute these in their constructors, which unpickling does not run."""
    if isinstance(module, _Conv) and module.padding_mode != "zeros":
        return {"_reversed_padding_repeated_twice": tuple(module._reversed_padding_repeated_twice)}
    if isinstance(module, (nn.ZeroPad1d, nn.ZeroPad2d, nn.ZeroPad3d)):
        return {"value": 0.0}
    if isinstance(module, nn.TransformerEncoderLayer):
        return {"activation_relu_or_gelu": 0}  # These two turn off a second path, which gives other results.
    if isinstance(module, nn.TransformerEncoder):
        return {"use_nested_tensor": False}
    if isinstance(module, nn.RNNBase):
        kinds = [
            "weight_ih",
            "weight_hh",
            *["bias_ih", "bias_hh"] * module.bias,
            *["weight_hr"] * bool(module.proj_size),
        ]
        grouped = [[kind + suffix for kind in kinds] for layer in module._suffixes() for suffix in layer]
        names = [name for group in grouped for name in group]
        weights = [getattr(module, name, None) for name in names]
        return {"_all_weights": grouped, "_flat_weights_names": names, "_flat_weights": weights}
    return {}


def _reduce_tensor(x: Tensor, is_labelled: IsLabelled) -> Reduction | None:
    if isinstance(x, SparseTensor):
        return _reduce_sparse(x)
    if x._type.place not in (CPU, META) or type(x).__reduce_ex__ is not Tensor.__reduce_ex__:
        return None
    state = user_attributes(x)
    if type(x) is nn.Parameter:
        name = "_rebuild_parameter_with_state" if state else "_rebuild_parameter"
        return _utility(name), (x.detach(), x.requires_grad, OrderedDict(), *[state] * bool(state))
    rebuild, arguments = _reduce_window(x, is_labelled)
    if type(x) is Tensor and not state:
        return rebuild, arguments
    return Name("torch._tensor", "_rebuild_from_type_v2"), (rebuild, type(x), arguments, state)


def _reduce_sparse(x: SparseTensor) -> Reduction:
    state = user_attributes(x)
    if state.pop("_is_param", False):
        name = "_rebuild_parameter_with_state" if state else "_rebuild_parameter"
        return _utility(name), (x.detach(), x.requires_grad, OrderedDict(), *[state] * bool(state))
    values = x._stored.detach().requires_grad_(x.requires_grad)
    parts = *x._pattern.arrays, values, x.shape, *[x._says_coalesced] * x.is_sparse
    rebuild, arguments = _utility("_rebuild_sparse_tensor"), (x.layout, parts)
    return (
        (Name("torch._tensor", "_rebuild_from_type_v2"), (rebuild, Tensor, arguments, state))
        if state
        else (rebuild, arguments)
    )


def _reduce_window(x: Tensor, is_labelled: IsLabelled) -> tuple[Name, tuple[Any, ...]]:
    geometry = tuple(x.shape), tuple(x.stride()), x.requires_grad
    if x.is_meta:
        return _utility("_rebuild_meta_tensor_no_storage"), (x.dtype, *geometry)
    storage = x.untyped_storage()
    arguments: tuple[Any, ...] = storage, x.storage_offset(), *geometry, OrderedDict()
    if is_labelled(storage, x.dtype):
        return _utility("_rebuild_tensor_v2"), arguments
    return _utility("_rebuild_tensor_v3"), (*arguments, x.dtype)


@functools.cache  # One object for each, so that a pickle spells its name once.
def _utility(name: str) -> Name:
    return Name("torch._utils", name)
