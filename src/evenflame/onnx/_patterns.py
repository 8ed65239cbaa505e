"""Recognise attention, layer norm, GELU and the like in the elementary operators that exporters write.

Each rule is given the last node of its pattern, and returns the nodes to put in its place. What they no longer use
is removed later. Shapes are not known yet, so a fused translation falls back on the formula where they do not suit.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evenflame.onnx._graph import Node
from evenflame.onnx._known import Known, known, number_of
from evenflame.onnx._operators import TRANSLATIONS

_ABSORBS_ANY_SCORE = -1e30


class Matcher:
    def __init__(self, nodes: Sequence[Node], outputs: Sequence[str], constants: dict[str, Any]) -> None:
        self.constants, self.makers = constants, dict[str, Node]()
        self.readers = Counter((*outputs, *(name for node in nodes for name in node.uses)))

    def maker(self, name: str, op: str, *, shared: bool = False) -> Node | None:
        """The node of kind `op` that makes the value. Unless `shared`, only one node may read it."""
        node = self.makers.get(name)
        return node if node and node.op == op and (shared or self.readers[name] == 1) else None

    def scalar(self, name: str) -> float | None:
        value = self.constants.get(name)
        return number_of(value) if isinstance(value, Known) and not value.ndim and value.is_floating_point() else None

    def rank(self, name: str) -> int | None:
        """Of a constant."""
        return getattr(self.constants.get(name), "ndim", None)

    def product(self, node: Node) -> tuple[float, list[str]]:
        """The node as a number times other values, looking through the products that it alone reads."""
        if node.op == "Pow" and (power := self.scalar(node.inputs[1])) in (2, 3):
            return 1, [node.inputs[0]] * int(power)
        if node.op == "Div" and (divisor := self.scalar(node.inputs[1])):
            coefficient, names = self.factors(node.inputs[0])
            return coefficient / divisor, names
        if node.op == "Mul":
            (left, first), (right, second) = map(self.factors, node.inputs)
            return left * right, first + second
        return 1, [node.outputs[0]]

    def factors(self, name: str) -> tuple[float, list[str]]:
        if (number := self.scalar(name)) is not None:
            return number, []
        node = self.makers.get(name)
        return self.product(node) if node and self.readers[name] == 1 and self._is_short(node) else (1, [name])

    def _is_short(self, node: Node, depth: int = 5) -> bool:
        """Whether the node is a product, and not the end of a long chain of them."""
        inner = [self.makers[x] for x in node.inputs if x in self.makers and self.readers[x] == 1]
        products = [x for x in inner if x.op in ("Mul", "Div")]
        return node.op in ("Mul", "Div", "Pow") and depth > 0 and all(self._is_short(x, depth - 1) for x in products)

    def plus_number(self, name: str) -> tuple[str, float | None]:
        for other, term in _both_ways(self.maker(name, "Add")):
            if (number := self.scalar(term)) is not None:
                return other, number
        return name, None

    def reduced(self, name: str, op: str) -> tuple[str, tuple[int, ...]]:
        """The operand and axes of a reduction that keeps its dimensions."""
        node = self.maker(name, op, shared=True)
        axes = self.constants.get(node.inputs[-1]) if node and node.attributes.get("keepdims", 1) else None
        return (node.inputs[0], tuple(axes.numbers)) if node and isinstance(axes, Known) else ("", ())


def _both_ways(node: Node | None) -> Iterator[tuple[str, str]]:
    if node:
        yield node.inputs[0], node.inputs[1]
        yield node.inputs[1], node.inputs[0]


def _near(number: float, expected: float) -> bool:
    return math.isclose(number, expected, rel_tol=1e-6)


def replacement(root: Node, op: str, inputs: Sequence[str], **attributes: Any) -> Node:
    """A node that gives `root`'s outputs."""
    return Node(op, tuple(inputs), root.outputs, attributes, TRANSLATIONS[op], root.name)


def _layer_norm(match: Matcher, root: Node) -> list[Node] | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon)"""
    centring, deviation = match.maker(root.inputs[0], "Sub", shared=True), match.maker(root.inputs[1], "Sqrt")
    if not centring or not deviation:
        return None
    variance, epsilon = match.plus_number(deviation.inputs[0])
    squares, axes = match.reduced(variance, "ReduceMean")
    if epsilon is None or not axes or match.factors(squares) != (1, [root.inputs[0]] * 2):
        return None
    if match.reduced(centring.inputs[1], "ReduceMean") != (centring.inputs[0], axes):
        return None
    return [replacement(root, "evenflame.LayerNormalization", centring.inputs[:1], axes=axes, epsilon=epsilon)]


def _layer_norm_parameter(match: Matcher, root: Node) -> list[Node] | None:
    """A layer norm times a constant, and that plus another."""
    for name, parameter in _both_ways(root):
        norm = match.maker(name, "evenflame.LayerNormalization")
        if norm and match.rank(parameter) and len(norm.inputs) == (1 if root.op == "Mul" else 2):
            return [replace(norm, inputs=(*norm.inputs, parameter), outputs=root.outputs)]
    return None


def _gelu(match: Matcher, root: Node) -> list[Node] | None:
    """x / 2 * (1 + erf(x / sqrt(2))), or the form with tanh."""
    coefficient, names = match.product(root)
    for x, gate in (names, names[::-1]) if coefficient == 0.5 and len(names) == 2 else ():
        curve, offset = match.plus_number(gate)
        node = match.maker(curve, "Erf") or match.maker(curve, "Tanh")
        if offset != 1 or not node:
            continue
        slope, inner = match.factors(node.inputs[0])
        if node.op == "Erf" and inner == [x] and _near(slope, math.sqrt(0.5)):
            return [replacement(root, "Gelu", [x])]
        if node.op == "Tanh" and len(inner) == 1 and _near(slope, math.sqrt(2 / math.pi)):
            for linear, cubic in _both_ways(match.maker(inner[0], "Add")):
                weight, cube = match.factors(cubic)
                if linear == x and cube == [x] * 3 and _near(weight, 0.044715):
                    return [replacement(root, "Gelu", [x], approximate="tanh")]
    return None


def _log_softmax(match: Matcher, root: Node) -> list[Node] | None:
    """x - log(sum(exp(x))), where x has had its maximum taken off"""
    shift, logarithm = match.maker(root.inputs[0], "Sub", shared=True), match.maker(root.inputs[1], "Log")
    weights, axes = match.reduced(logarithm.inputs[0] if logarithm else "", "ReduceSum")
    exponential = match.maker(weights, "Exp")
    if not shift or not exponential or exponential.inputs[0] != root.inputs[0] or len(axes) != 1:
        return None
    if match.reduced(shift.inputs[1], "ReduceMax") != (shift.inputs[0], axes):
        return None
    return [replacement(root, "LogSoftmax", shift.inputs[:1], axis=axes[0], opset=13)]


def _linear(match: Matcher, root: Node) -> list[Node] | None:
    """x @ weight + bias"""
    for name, bias in _both_ways(root):
        product = match.maker(name, "MatMul")
        if product and len(product.inputs) == 2 and (match.rank(product.inputs[1]), match.rank(bias)) == (2, 1):
            return [replacement(root, "MatMul", [*product.inputs, bias])]
    return None


def _softmax_of(match: Matcher, name: str) -> Node | None:
    """It may be guarded by where(isnan(weights), 0, weights), which our attention does by itself."""
    guard = match.maker(name, "Where")
    test = guard and match.maker(guard.inputs[0], "IsNaN")
    if guard and test and test.inputs[0] == guard.inputs[2] and match.scalar(guard.inputs[1]) == 0:
        return match.maker(test.inputs[0], "Softmax", shared=match.readers[test.inputs[0]] == 2)
    return match.maker(name, "Softmax")


def _maskings(match: Matcher, logits: str) -> Iterator[tuple[str, str, list[Node]]]:
    """The ways to read logits as scores plus a mask, with any nodes that must make the mask."""
    yield logits, "", []
    for scores, mask in _both_ways(match.maker(logits, "Add")):
        yield scores, mask, []
    if choice := match.maker(logits, "Where"):
        condition, *options = choice.inputs
        for scores, fill in (options, options[::-1]):
            if (match.scalar(fill) or 0) <= _ABSORBS_ANY_SCORE:
                zero, mask = f"{logits}#zero", f"{logits}#mask"
                match.constants[zero] = known(match.constants[fill].new_zeros(()))
                inputs = (condition, *(zero if name == scores else name for name in options))
                yield scores, mask, [replace(choice, inputs=inputs, outputs=(mask,))]


def _attention(match: Matcher, root: Node) -> list[Node] | None:
    """softmax(query @ key.T * scale + mask) @ value"""
    softmax = _softmax_of(match, root.inputs[0])
    for scores, mask, nodes in _maskings(match, softmax.inputs[0]) if softmax else ():
        scale, names = match.factors(scores)
        product = match.maker(names[0], "MatMul") if len(names) == 1 else None
        if not softmax or not product or len(product.inputs) != 2:
            continue
        operands = []
        for name in product.inputs:
            coefficient, inner = match.factors(name)
            operands.append(inner[0] if len(inner) == 1 else name)
            scale *= coefficient if len(inner) == 1 else 1
        if mask:
            outputs = (f"{root.outputs[0]}#mask",)
            nodes, mask = (
                [*nodes, replace(replacement(root, "evenflame.FiniteMask", [mask]), outputs=outputs)],
                outputs[0],
            )
        options = tuple(softmax.attributes.items())
        inputs = [*operands, root.inputs[1], mask]
        return [*nodes, replacement(root, "evenflame.Attention", inputs, scale=float(scale), softmax=options)]
    return None


def _phase(match: Matcher, root: Node) -> list[Node] | None:
    """atan(imaginary / real) of a Fourier transform, which is how exporters write the angle of a bin.

    Our transforms are exact enough to give a bin of 0, where others leave a rounding error. Its angle is 0, not NaN.
    """
    ratio = match.maker(root.inputs[0], "Div")
    if not ratio or not all(_is_from_fourier(match, name) for name in ratio.inputs):
        return None
    return [replacement(root, "evenflame.Phase", ratio.inputs)]


def _is_from_fourier(match: Matcher, name: str) -> bool:
    node = match.makers.get(name)
    while node and node.op in ("Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"):
        node = match.makers.get(node.inputs[0])
    return node is not None and node.op in ("DFT", "STFT")


_RULES: Mapping[str, Sequence[Callable[[Matcher, Node], list[Node] | None]]] = {
    "Add": (_linear, _layer_norm_parameter),
    "Atan": (_phase,),
    "Div": (_layer_norm, _gelu),
    "MatMul": (_attention,),
    "Mul": (_layer_norm_parameter, _gelu),
    "Sub": (_log_softmax,),
}


def recognise(nodes: Sequence[Node], outputs: Sequence[str], constants: dict[str, Any], keeps_bits: bool) -> list[Node]:
    match, result = Matcher(nodes, outputs, constants), []
    rules = {"Add": (_linear,)} if keeps_bits else _RULES
    for node in nodes:
        for new in next(filter(None, (rule(match, node) for rule in rules.get(node.op, ()))), [node]):
            match.makers.update(dict.fromkeys(new.outputs, new))
            result.append(new)
    return result
