"""Rewrite a graph's layers in integers, and keep the values between them in bytes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import evenflame as ef
from evenflame._compiler.ir.graph import Constant, Graph, Node, Result, Value
from evenflame._compiler.passes.dead_code import remove_dead_code
from evenflame._core.devices import preserve_format
from evenflame._core.tensor import Tensor
from evenflame._ops.activations.primitives import RELU
from evenflame._ops.arithmetic import ADD
from evenflame._ops.conversion import Convert
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.pooling.primitives import MaxPool
from evenflame._ops.quantized import DEQUANTIZE, QUANTIZE, RESCALE
from evenflame.quantization._calibration import Encoding
from evenflame.quantization._layers import Finder, Layer, value_of


class _Weights(NamedTuple):
    integers: Constant
    scale: Constant
    shift: Constant


class _Bytes(NamedTuple):
    """An encoding, as a graph's operands."""

    scale: Constant
    gain: Constant
    zero_point: Constant
    starts_at_zero: bool


class Converter:
    """Rewrites any capture of one model, always with the same constants."""

    def __init__(self, finder: Finder, encodings: Mapping[Hashable, Encoding]) -> None:
        self._finder, self._encodings = finder, encodings
        self._weights: dict[Hashable, _Weights] = {}
        self._bytes: dict[Encoding, _Bytes] = {}

    def __call__(self, graph: Graph) -> None:
        layers = [layer for layer in self._finder.layers(graph) if layer.key in self._encodings]
        _Rewrite(graph, {layer: (self._bytes_of(layer), self._weights_of(layer)) for layer in layers}).run()

    def _bytes_of(self, layer: Layer) -> _Bytes:
        if (encoding := self._encodings[layer.key]) not in self._bytes:
            self._bytes[encoding] = _Bytes(
                _per_channel(layer, encoding.scales, "input_scale"),
                _per_channel(layer, 1 / encoding.scales, "input_gain"),
                Constant(ef.tensor(encoding.zero, dtype=ef.uint8), f"{layer.name}_input_zero_point"),
                encoding.zero == 0,
            )
        return self._bytes[encoding]

    def _weights_of(self, layer: Layer) -> _Weights:
        if layer.key not in self._weights:
            self._weights[layer.key] = _quantized_weights(layer, self._encodings[layer.key])
        return self._weights[layer.key]


def _per_channel(layer: Layer, values: Tensor, role: str) -> Constant:
    return Constant(values.reshape(-1, *[1] * (-1 - layer.channel_dim)), f"{layer.name}_{role}")


def _quantized_weights(layer: Layer, encoding: Encoding) -> _Weights:
    weight, groups = layer.weight(), layer.groups
    outputs, channels = weight.shape[:2]
    # The weights take on the input's scales, so that the integers can be summed across channels.
    steps, means = (x.reshape(groups, 1, channels, 1) for x in (encoding.scales, encoding.means))
    exact = weight.reshape(groups, outputs // groups, channels, -1) * steps
    scale = exact.abs().amax((2, 3), keepdim=True) / 127
    integers = (exact / scale.where(scale > 0, 1)).round().clamp(-127, 127)
    # On average, this gives back what rounding the weights took away.
    shift, scale = ((exact - integers * scale) * (means / steps)).sum((2, 3)).flatten(), scale.flatten()
    if (bias := layer.node.operands[2]) is not None:
        shift = shift + value_of(bias)
    if layer.norm is not None:
        mean, gain, offset = (value_of(x).flatten() if isinstance(x, Value) else x for x in layer.norm.operands[1:])
        scale, shift = scale * gain, (shift - mean) * gain + offset
    stored = Constant(integers.reshape(weight.shape).to(ef.int8).contiguous(), layer.name)
    return _Weights(stored, _per_channel(layer, scale, "scale"), _per_channel(layer, shift, "shift"))


class _Rewrite:
    def __init__(self, graph: Graph, layers: Mapping[Layer, tuple[_Bytes, _Weights]]) -> None:
        self.graph, self.layers, self.users = graph, layers, graph.users()
        self.by_node = {layer.node: layer for layer in layers}
        self.quantized: dict[tuple[Value, _Bytes], Value] = {}
        self.in_registers: set[Value] = set()
        """The values that an integer layer's epilogue can make, and the maxima of those."""

    def run(self) -> None:
        nodes, self.graph.nodes = self.graph.nodes, []
        norms = {layer.norm for layer in self.layers}
        for node in nodes:
            if node in self.by_node:
                self._add_layer(self.by_node[node])
            elif node not in norms:
                if isinstance(node.primitive, Pointwise | MaxPool) and not self.in_registers.isdisjoint(node.values):
                    self.in_registers.update(node.results)
                if node.primitive is ADD:
                    node.operands = [self._shortcut(x) if isinstance(x, Value) else x for x in node.operands]
                self.graph.nodes.append(node)
        remove_dead_code(self.graph)

    def _add_layer(self, layer: Layer) -> None:
        encoded, weights = self.layers[layer]
        operands = self._in_bytes(layer.input, encoded), weights.integers, encoded.zero_point
        (totals,) = self.graph.add(layer.on_integers, *operands)
        last = Node(RESCALE, (totals, weights.scale, weights.shift))
        if (dtype := layer.output.type.dtype) is not ef.float32:
            self.graph.nodes.append(last)
            last = Node(Convert(dtype, preserve_format), last.results)
        self.graph.nodes.append(Node.taking_over([layer.output], last.primitive, last.operands))
        self.in_registers.add(layer.output)

    def _in_bytes(self, x: Value, encoded: _Bytes) -> Value:
        if (x, encoded) not in self.quantized:
            match x:
                case Result(Node(MaxPool(_, None) as pool, [source])) if encoded.scale.type.ndim == x.type.ndim - 1:
                    # Rounding keeps the order, so the maximum of the bytes is the byte of the maximum.
                    (result,) = self.graph.add(pool, self._in_bytes(source, encoded))
                case Result(Node(primitive, [source])) if primitive is RELU and self._can_skip_relu(x, encoded):
                    (result,) = self.graph.add(QUANTIZE, source, encoded.gain, self._zero(encoded))
                case _:
                    (result,) = self.graph.add(QUANTIZE, x, encoded.gain, self._zero(encoded))
            self.quantized[x, encoded] = result
        return self.quantized[x, encoded]

    def _zero(self, encoded: _Bytes) -> Value:
        """Converted apart, so that the compiler does it once."""
        return self.graph.add(Convert(ef.float32, preserve_format), encoded.zero_point)[0]

    def _can_skip_relu(self, x: Value, encoded: _Bytes) -> bool:
        """With a zero point of 0, every negative number becomes 0 anyway."""
        return encoded.starts_at_zero and self._needs_no_floats(x)

    def _needs_no_floats(self, x: Value) -> bool:
        return all(
            user and (user in self.by_node or user.primitive is ADD or isinstance(user.primitive, MaxPool))
            for user in self.users[x]
        )

    def _shortcut(self, x: Value) -> Value:
        """A residual connection reads the bytes too, where that saves storing floats beside them."""
        readers = [self.by_node[user] for user in self.users.get(x, ()) if user in self.by_node]
        if not readers or x not in self.in_registers or x.type.dtype is not ef.float32 or not self._needs_no_floats(x):
            return x
        encoded = self.layers[readers[0]][0]
        return self.graph.add(DEQUANTIZE, self._in_bytes(x, encoded), encoded.scale, self._zero(encoded))[0]
