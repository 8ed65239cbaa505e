"""`evenflame.quantization.quantize_weights`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

from evenflame._compiler.jit.compiled import OptimizedModule
from evenflame._core import dtypes
from evenflame._core.tensor import Tensor
from evenflame._ops.weight_only import check_format
from evenflame.nn.modules.linear import Linear, NonDynamicallyQuantizableLinear
from evenflame.nn.modules.module import Module
from evenflame.nn.modules.rnn import RNNBase
from evenflame.nn.modules.sparse import Embedding
from evenflame.nn.parameter import is_lazy
from evenflame.quantization._experts import QuantizedExperts, holds_experts
from evenflame.quantization._layers import is_within
from evenflame.quantization._matrix import QuantizedWeight, keep_a_parameter
from evenflame.quantization._modules import Quantized, is_conv1d, quantized_class

_Model = TypeVar("_Model", bound=Module)


class Place(NamedTuple):
    """Where a model holds a parameter."""

    path: str
    layer: Module
    attribute: str

    @property
    def tensor(self) -> Tensor:
        return self.layer._parameters[self.attribute]

    @property
    def is_experts(self) -> bool:
        return holds_experts(self.layer, self.attribute)

    @property
    def is_transposed(self) -> bool:
        """Whether a matrix lies as `(in_features, out_features)`."""
        return bool(self.layer.is_transposed) if self.is_experts else is_conv1d(type(self.layer))

    def quantized(self, weight: Tensor, bits: int, group_size: int) -> QuantizedWeight:
        """`weight` has the parameter's shape."""
        if self.is_experts:
            return QuantizedExperts(weight, bits, group_size, self.is_transposed)
        return QuantizedWeight(weight.detach().T if self.is_transposed else weight, bits, group_size)


def quantize_weights(model: _Model, bits: int = 8, group_size: int = 32, skip: Collection[str] = ()) -> _Model:
    """Store the weights of a model's linear layers and embeddings in 8 or 4 bits, in place, and return the model.

    It needs no samples. The float weights are dropped, tied weights stay tied, and layers that are already quantized
    are left as they are. Gradients still flow to inputs and biases, so adapters can train on the result.

    Args:
        model: a module. Its `nn.Linear` and `nn.Embedding` are quantized, and transformers' `Conv1D` and experts.
        bits: 8 or 4.
        group_size: how many neighbouring weights of a row share a 16-bit scale: a multiple of 8, up to 512.
        skip: names of layers or weights that stay as they are, as does any weight that is tied to one of them.

    Example:
        >>> model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 10))
        >>> model = ef.quantization.quantize_weights(model, bits=4, skip=["1"])
    """
    check_format("quantize_weights", bits, group_size)
    tied = tied_places("quantize_weights", model)
    paths = [name for name, _ in unwrapped(model).named_modules(remove_duplicate=False)]
    paths += [place.path for places in tied for place in places]
    if isinstance(skip, str) or not all(any(is_within(path, name) for path in paths) for name in skip):
        raise ValueError(f"quantize_weights: skip must list names of the model's layers or weights, but got {skip!r}.")

    def is_chosen(place: Place) -> bool:
        is_skipped = any(is_within(place.path, name) for name in skip)
        return is_quantizable(place) and not isinstance(place.layer, RNNBase) and not is_skipped

    chosen = [places for places in tied if all(map(is_chosen, places))]
    if not chosen and not any(isinstance(layer, QuantizedWeight) for layer in model.modules()):
        raise ValueError("quantize_weights: the model has no linear layer or embedding to quantize.")
    quantize_places("quantize_weights", chosen, bits, group_size)
    keep_a_parameter(model)
    return model


def unwrapped(model: Module) -> Module:
    return model._orig_mod if isinstance(model, OptimizedModule) else model


def tied_places(caller: str, model: Module) -> list[list[Place]]:
    """For each of the model's parameters, all the places that hold it."""
    if not isinstance(model, Module):
        raise TypeError(f"{caller}: expected a module, but got {type(model).__name__}.")
    found: dict[int, list[Place]] = {}
    for prefix, layer in unwrapped(model).named_modules(remove_duplicate=False):
        for path, tensor in layer.named_parameters(prefix, recurse=False, remove_duplicate=False):
            found.setdefault(id(tensor), []).append(Place(path, layer, path.rpartition(".")[2]))
    return list(found.values())


def is_quantizable(place: Place) -> bool:
    layer = place.layer
    if isinstance(layer, RNNBase):
        return place.attribute.startswith("weight_")
    if place.is_experts:
        return True
    # MultiheadAttention reads its projection's weight and never calls the layer, and `max_norm` writes to a table.
    is_linear = isinstance(layer, Linear) and not isinstance(layer, NonDynamicallyQuantizableLinear)
    is_table = isinstance(layer, Embedding) and layer.max_norm is None
    return place.attribute == "weight" and (is_linear or is_table or is_conv1d(type(layer)))


def quantize_places(caller: str, tied: Iterable[Sequence[Place]], bits: int, group_size: int) -> None:
    """Every weight is checked before the first is replaced, so that a refusal leaves the model as it was."""
    tied = list(tied)
    for places in tied:
        _check_weight(caller, places)
    for places in tied:
        install(places, places[0].quantized(places[0].tensor, bits, group_size))


def _check_weight(caller: str, places: Sequence[Place]) -> None:
    path, weight = places[0].path, places[0].tensor
    if is_lazy(weight):
        raise ValueError(f"{caller}: {path} is not initialized yet. Call the model once first.")
    is_matrix = weight.ndim == 2 or places[0].is_experts
    if not is_matrix or weight.dtype not in (dtypes.float32, dtypes.bfloat16, dtypes.float16):
        raise ValueError(f"{caller}: {path} must be a float32, bfloat16 or float16 matrix, but is {weight._type}.")
    if len({place.is_transposed for place in places}) > 1:
        raise ValueError(f"{caller}: {path} is tied to a layer that reads it transposed. List it in skip.")
    if not weight.is_meta and weight.numel() and not all(x.isfinite() for x in weight.detach().aminmax()):
        raise ValueError(f"{caller}: {path} holds an infinity or a NaN.")


def install(places: Sequence[Place], weight: QuantizedWeight) -> None:
    """Put a quantized weight where a float one was."""
    for _, layer, attribute in places:
        # A layer that the model uses twice is listed twice.
        layer._parameters.pop(attribute, None)
        layer._modules["quantized_weight" if attribute == "weight" else attribute] = weight.train(layer.training)
        if not isinstance(layer, Quantized) and not isinstance(weight, QuantizedExperts):
            float_class: type = type(layer)
            layer.__class__ = quantized_class(float_class)
