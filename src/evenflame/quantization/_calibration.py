"""Measure what each layer is given, and choose how to hold that in bytes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import evenflame as ef
from evenflame._compiler.ir.graph import Graph, Node
from evenflame._compiler.ir.interpreter import evaluate
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame.quantization._layers import Layer

_SMALLEST_STEP = 1e-30  # Its reciprocal must be finite.
_HEADROOM = 2
"""A channel may go this far beyond what the samples gave it, within the range of all channels."""
_QUIETEST_CHANNEL = 1 / 16
"""A channel is taken to reach at least this share of the largest: the samples may just not have woken it."""


@dataclass(frozen=True, eq=False)
class Encoding:
    """Channel c of a value is held as `round(value / scales[c]) + zero`."""

    scales: Tensor
    zero: int
    means: Tensor


class Statistics:
    """Of one value, by channel. `layers` are those that read it."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers, self.count = layers, 0
        self.low = self.high = self.total = ef.zeros((), dtype=ef.float32)

    def __call__(self, x: Tensor) -> tuple[()]:
        channels = x.float().movedim(self.layers[0].channel_dim, 0).flatten(1)
        if channels.numel():
            self.low, self.high = self.low.minimum(channels.amin(1)), self.high.maximum(channels.amax(1))
            self.total, self.count = self.total + channels.sum(1), self.count + channels.shape[1]
        return ()

    def encoding(self) -> Encoding:
        name = self.layers[0].name
        if not self.count or not (self.high - self.low).isfinite().all():
            problem = "NaN or infinity" if self.count else "only empty tensors"
            raise ValueError(f"quantize: the samples give {problem} to the layer whose weight is {name!r}.")
        lows, highs = (self.low * _HEADROOM).maximum(self.low.min()), (self.high * _HEADROOM).minimum(self.high.max())
        # A weight's column can take on any factor that its channel sheds. The square root shares the strain equally.
        strength = ef.stack([_column_maxima(layer) for layer in self.layers]).amax(0)
        shares = (_relative(highs.maximum(-lows)) / _relative(strength)).sqrt()
        low, high = (lows / shares).min(), (highs / shares).max()
        step = ((high - low) / 255).clamp(min=_SMALLEST_STEP) if high > low else ef.ones_like(low)
        return Encoding(shares * step, int((-low / step).round()), self.total / self.count)


def _column_maxima(layer: Layer) -> Tensor:
    weight = layer.weight().abs()
    if not weight.isfinite().all():
        raise ValueError(f"quantize: the weight {layer.name!r} holds NaN or infinity.")
    by_group = weight.reshape(layer.groups, weight.shape[0] // layer.groups, weight.shape[1], -1).amax(3)
    rows = by_group.amax(2, keepdim=True)
    return (by_group / rows.where(rows > 0, 1)).amax(1).flatten()


def _relative(sizes: Tensor) -> Tensor:
    return (sizes / sizes.max()).clamp(min=_QUIETEST_CHANNEL) if sizes.any() else ef.ones_like(sizes)


class Calibration:
    def __init__(self) -> None:
        self._statistics: dict[Hashable, Statistics] = {}

    def observe(self, graph: Graph, layers: Sequence[Layer], inputs: Sequence[Any]) -> None:
        """Run the graph, which keeps no activation longer than it would anyway."""
        readers: dict[Hashable, list[Layer]] = {}
        for layer in layers:
            readers.setdefault((layer.input, layer.channel_dim), []).append(layer)
        probes: dict[Node, list[Node]] = {}
        for family in readers.values():
            new = Statistics([layer for layer in family if layer.key not in self._statistics])
            for each in dict.fromkeys(self._statistics.setdefault(layer.key, new) for layer in family):
                probes.setdefault(family[0].node, []).append(Node(cast(Primitive, each), [family[0].input], ()))
        nodes = [each for node in graph.nodes for each in (*probes.get(node, ()), node)]
        evaluate(nodes, dict(zip(graph.inputs, inputs, strict=True)), ())

    def encodings(self) -> dict[Hashable, Encoding]:
        """Of each layer's input, by the layer's key."""
        chosen = {each: each.encoding() for each in dict.fromkeys(self._statistics.values())}
        return {key: chosen[each] for key, each in self._statistics.items()}
