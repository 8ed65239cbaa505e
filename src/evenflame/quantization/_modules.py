"""The classes that layers take on when their weights are quantized.

A layer keeps its identity, its hooks and its old class as a base, so code that looks for `nn.Linear` still finds it.
"""

from __future__ import annotations

import functools
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame._ops.recurrent.layers import run_layers
from evenflame._ops.recurrent.unrolled import run_step_by_step
from evenflame.nn.modules.linear import Linear
from evenflame.nn.modules.module import Module
from evenflame.nn.modules.rnn import RNNBase
from evenflame.nn.modules.sparse import Embedding
from evenflame.quantization._matrix import QuantizedWeight


class Quantized(Module):
    """The base of every quantized layer."""

    _float_class: type[Module]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return empty_quantized_layer, (self._float_class,), self.__getstate__()


class _WithOneWeight(Quantized):
    @property
    def weight(self) -> Tensor:
        """A float copy, made on each use, for code that reads a layer's weight instead of calling the layer."""
        copy = self._modules["quantized_weight"].dequantize()
        # A write to the copy would be lost without a word.
        copy._storage.read_only = True
        return copy.T if isinstance(self, _Conv1D) else copy

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise AttributeError(f"cannot set the weight of a {type(self).__name__}. Change weights before quantizing.")
        super().__setattr__(name, value)


class _Linear(_WithOneWeight, Linear):  # type: ignore[misc]
    def forward(self, input: Tensor) -> Tensor:
        return self._modules["quantized_weight"].linear(input, self.bias)


class _Conv1D(_WithOneWeight):
    """The linear layer of GPT-2 in transformers, whose weight is `(in_features, out_features)`."""

    def forward(self, x: Tensor) -> Tensor:
        return self._modules["quantized_weight"].linear(x, self.bias)


class _Embedding(_WithOneWeight, Embedding):  # type: ignore[misc]
    def forward(self, input: Tensor) -> Tensor:
        return self._modules["quantized_weight"].dequantize(input)


class _Recurrent(Quantized, RNNBase):
    """Each `weight_*` attribute is a `QuantizedWeight`."""

    def _run(self, input: Tensor, batch_sizes: Any, hx: Any) -> tuple[Tensor, Any]:
        run_layer = functools.partial(run_step_by_step, linear=_apply_weight)
        dropout = self.dropout if self.training else 0
        is_lstm = self.mode == "LSTM"
        states = hx if is_lstm else [hx]
        output, lasts = run_layers(self.mode, input, batch_sizes, states, self._layers(), dropout, run_layer)
        return output, tuple(lasts) if is_lstm else lasts[0]


def _apply_weight(input: Tensor, weight: QuantizedWeight, bias: Tensor | None) -> Tensor:
    return weight.linear(input, bias)


def is_conv1d(kind: type) -> bool:
    # By name, since transformers is not a dependency.
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


@functools.cache
def quantized_class(float_class: type) -> type[Module]:
    """A subclass of `float_class` in which the arithmetic of its standard base is replaced."""
    bases: tuple[type, ...]
    if is_conv1d(float_class):
        bases = (_Conv1D, float_class)
    else:
        kinds = (Linear, _Linear), (Embedding, _Embedding), (RNNBase, _Recurrent)
        standard, replacement = next(pair for pair in kinds if issubclass(float_class, pair[0]))
        # A subclass comes first, so that its own `forward` still runs, and its `super().forward` finds ours.
        bases = (replacement,) if float_class is standard else (float_class, replacement)
    members = {"_float_class": float_class, "__module__": "evenflame.quantization"}
    return type(f"Quantized{float_class.__name__}", bases, members)


def empty_quantized_layer(float_class: type) -> Module:
    """Pickles name this function, so it must stay here."""
    return object.__new__(quantized_class(float_class))
