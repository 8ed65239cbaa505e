"""Run a quantized file's layers on integers: those between DequantizeLinear and QuantizeLinear too.

The kernels take unsigned activations and signed weights, so constants and zero points are changed to suit, once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import evenflame as ef
from evenflame._codegen.dot_products import LARGEST_SMALL_WEIGHT
from evenflame._core.mapped_files import release_pages
from evenflame._core.tensor import Tensor
from evenflame._ops.quantized import MOST_TERMS
from evenflame.onnx._graph import Node
from evenflame.onnx._known import frozen, known
from evenflame.onnx._operators.quantized import note_if_small
from evenflame.onnx._patterns import replacement

_WEIGHT_AND_ZERO_POINT = {
    "ConvInteger": (1, 3),
    "MatMulInteger": (1, 3),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "com.microsoft.DynamicQuantizeMatMul": (1, 3),
    "com.microsoft.MatMulIntegerToFloat": (1, 5),
    "com.microsoft.QAttention": (1, 7),
    "com.microsoft.QGemm": (3, 5),
    "com.microsoft.QLinearConv": (3, 5),
    "evenflame.DequantizedLayer": (3, 5),
}
_CHEAP = ("Add", "Clip", "Relu", "DequantizeLinear", "evenflame.Requantize")


def in_integers(nodes: Sequence[Node], constants: dict[str, Any]) -> list[Node]:
    """Nodes that are no longer used are left in. `constants` gains the changed ones."""
    rewrite = _Rewrite(constants)
    for node in nodes:
        rewrite.add(rewrite.improved(node) if node.translation else node)
    return rewrite.nodes


def _inputs(node: Node, count: int) -> list[str]:
    return [*node.inputs, *[""] * (count - len(node.inputs))]


def _as_signed(weight: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor]:
    """A uint8 weight and its zero point as int8, with the same differences. One of 7 bits stays small."""
    zero = weight.new_zeros(()) if zero is None else zero
    is_small = max(x._array().max(initial=0) for x in (weight, zero)) <= 2 * LARGEST_SMALL_WEIGHT
    middle = LARGEST_SMALL_WEIGHT if is_small else 128
    return (weight - middle).view(ef.int8), (zero - middle).view(ef.int8)


class _Rewrite:
    def __init__(self, constants: dict[str, Any]) -> None:
        self.constants, self.nodes, self.makers = constants, list[Node](), dict[str, Node]()
        self.from_integers: set[str] = set()

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self.makers.update(dict.fromkeys(node.outputs, node))
        follows = node.op in _CHEAP and not self.from_integers.isdisjoint(node.inputs)
        if follows or node.op == "evenflame.DequantizedLayer":
            self.from_integers.update(node.outputs)

    def improved(self, node: Node) -> Node:
        if node.op == "DequantizeLinear":
            return self._unsigned(node)
        if node.op == "QuantizeLinear":
            return self._quantization(node)
        node = (node.op in ("Conv", "Gemm", "MatMul") and self._layer(node)) or node
        if node.op == "com.microsoft.DynamicQuantizeLSTM":
            return self._signed(self._signed(node, 1, 9), 2, 11)
        return self._signed(node, *_WEIGHT_AND_ZERO_POINT[node.op]) if node.op in _WEIGHT_AND_ZERO_POINT else node

    def _tensor(self, name: str) -> Tensor | None:
        return x if isinstance(x := self.constants.get(name), Tensor) else None

    def _maker(self, name: str, op: str) -> Node | None:
        node = self.makers.get(name)
        return node if node and node.op == op and node.translation else None

    def _encoding(self, node: Node | None) -> tuple[float, int, ef.dtype] | None:
        """Of a conversion between float32 and bytes, if one constant scale and zero point serve the whole tensor."""
        if node is None or any(node.attributes.get(x) for x in ("block_size", "output_dtype", "precision")):
            return None
        scale, zero = map(self._tensor, _inputs(node, 3)[1:])
        if scale is None or zero is None or (scale.numel(), zero.numel(), scale.dtype) != (1, 1, ef.float32):
            return None
        is_usual = zero.dtype in (ef.uint8, ef.int8) and 1e-30 < float(scale) < 1e30
        return (float(scale), int(zero), zero.dtype) if is_usual else None

    def _unsigned(self, node: Node) -> Node:
        """A pair of conversions to int8 and back means the same with uint8."""
        source = self._maker(node.inputs[0], "QuantizeLinear")
        encoding = self._encoding(node)
        if not source or not encoding or encoding != self._encoding(source) or encoding[2] is not ef.int8:
            return node
        name, zero = f"{node.inputs[0]}#uint8", f"{source.inputs[2]}#uint8"
        if name not in self.makers:
            self.constants[zero] = known(ef.tensor(encoding[1] + 128, dtype=ef.uint8))
            self.add(self._quantization(replace(source, inputs=(*source.inputs[:2], zero), outputs=(name,))))
        return replace(node, inputs=(name, node.inputs[1], zero))

    def _quantization(self, node: Node) -> Node:
        if not (encoding := self._encoding(node)) or encoding[2] is not ef.uint8:
            return node
        pool = self._maker(node.inputs[0], "MaxPool")
        source = pool and self._maker(pool.inputs[0], "DequantizeLinear")
        if pool and source and len(pool.outputs) == 1 and self._encoding(source) == encoding:
            return replace(pool, inputs=source.inputs[:1], outputs=node.outputs)
        return replacement(node, "evenflame.Requantize", node.inputs) if node.inputs[0] in self.from_integers else node

    def _layer(self, node: Node) -> Node | None:
        x, weight, bias = _inputs(node, 3)
        options = node.attributes
        if options.get("transA") or (options.get("alpha", 1), options.get("beta", 1)) != (1, 1):
            return None
        is_transposed = bool(options.get("transB"))
        if (turn := self._maker(weight, "Transpose")) and tuple(turn.attributes.get("perm") or (1, 0)) == (1, 0):
            weight, is_transposed = turn.inputs[0], not is_transposed
        left, right = self._maker(x, "DequantizeLinear"), self._maker(weight, "DequantizeLinear")
        if not left or not right or not self._encoding(left):
            return None
        names = _inputs(right, 3)
        integers, scale = map(self._tensor, names[:2])
        if integers is None or scale is None or integers.dtype not in (ef.uint8, ef.int8) or scale.dtype != ef.float32:
            return None
        is_product = node.op != "Conv"
        if (integers.ndim == 2) != is_product or not integers.ndim or (is_transposed and not is_product):
            return None
        outputs = int(is_product and not is_transposed)
        is_per_output = scale.numel() == 1 or right.attributes.get("axis", 1) % integers.ndim == outputs
        if not is_per_output or right.attributes.get("block_size") or right.attributes.get("output_dtype"):
            return None
        if integers.numel() > MOST_TERMS // 2 * integers.shape[outputs]:
            return None  # With a zero point a weight may reach 255, and the sum must not wrap.
        if is_transposed:
            names[0] += "#transposed"
            self.constants[names[0]] = integers.T
        window = None if is_product else tuple(options.items())
        return replacement(node, "evenflame.DequantizedLayer", [*left.inputs, *names, bias], window=window)

    def _signed(self, node: Node, at: int, zero_at: int) -> Node:
        """Make a constant weight int8, and drop its zero point if that is then 0."""
        inputs = _inputs(node, zero_at + 1)
        weight, zero = self._tensor(inputs[at]), self._tensor(inputs[zero_at])
        if weight is None or (zero is None and inputs[zero_at]):
            return node
        if weight.dtype is ef.uint8 and (zero is None or zero.dtype is ef.uint8):
            weight, zero = _as_signed(weight, zero)
            inputs[at], inputs[zero_at] = f"{inputs[at]}#int8 {inputs[zero_at]}", f"{inputs[zero_at]}#int8 {inputs[at]}"
            self.constants.update({inputs[at]: frozen(weight), inputs[zero_at]: frozen(zero)})
        if weight.dtype is ef.int8:
            note_if_small(weight)
            release_pages(weight._storage)  # Or all the weights would be resident by the time the first is packed.
        if zero is not None and not zero._array().any():
            inputs[zero_at] = ""
        return replace(node, inputs=tuple(inputs))
