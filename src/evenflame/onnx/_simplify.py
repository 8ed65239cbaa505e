"""What can be done to a graph once, before any input's shape is known."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from evenflame.onnx._evaluation import evaluate
from evenflame.onnx._graph import Node
from evenflame.onnx._integers import in_integers
from evenflame.onnx._known import MOST_KNOWN_ELEMENTS, Known, frozen, known
from evenflame.onnx._operators import TRANSLATIONS
from evenflame.onnx._patterns import recognise
from evenflame.onnx._recurrences import with_step_graphs
from evenflame.onnx._weight_only import with_packed_weights


def simplified(
    nodes: Sequence[Node], outputs: Sequence[str], constants: dict[str, Any], keeps_bits: bool
) -> list[Node]:
    """`constants` gains the values that are folded. With `keeps_bits`, no formula becomes a kernel of its own."""
    # Weights are not dequantized until it is known that their layers need floats.
    nodes = in_integers(_folded(_without_dead(nodes, outputs), constants, but="DequantizeLinear"), constants)
    nodes = with_packed_weights(nodes, constants)
    nodes = _without_dead(
        _without_repeats(_folded(_without_dead(nodes, outputs), constants), outputs, constants), outputs
    )
    nodes = recognise(nodes, outputs, constants, keeps_bits)
    return list(map(with_step_graphs, _without_dead(_without_repeats(nodes, outputs, constants), outputs)))


def _without_dead(nodes: Sequence[Node], outputs: Collection[str]) -> list[Node]:
    live, kept = set(outputs), []
    for node in reversed(nodes):
        if not live.isdisjoint(node.outputs):
            kept.append(node)
            live.update(node.uses)
    return kept[::-1]


def _folded(nodes: Sequence[Node], constants: dict[str, Any], but: str = "") -> list[Node]:
    kept = []
    for node in nodes:
        can_fold = node.translation and not node.translation.eager and node.op != but
        if can_fold and all(name in constants for name in node.uses):
            for name, value in zip(node.outputs, evaluate(node, constants), strict=False):
                if name:
                    constants[name] = known(value) if value.numel() <= MOST_KNOWN_ELEMENTS else frozen(value)
        else:
            kept.append(node)
    return kept


def _without_repeats(nodes: Sequence[Node], outputs: Collection[str], constants: dict[str, Any]) -> list[Node]:
    """Drop Identity, and each node that repeats an earlier one. What others know by name keeps it, by an Identity."""
    named = {*outputs, *(name for node in nodes for graph in node.subgraphs.values() for name in graph.captures)}
    firsts: dict[Hashable, Any] = {}
    same = {name: firsts.setdefault(x.key, name) for name, x in constants.items() if isinstance(x, Known)}
    kept = []
    for node in nodes:
        if (inputs := tuple(same.get(name, name) for name in node.inputs)) != node.inputs:
            node = replace(node, inputs=inputs)
        sources = node.outputs
        if node.op == "Identity":
            sources = inputs
        elif node.translation and not node.translation.random:
            sources = firsts.setdefault((node.signature, inputs), node.outputs)
        if sources is node.outputs:
            kept.append(node)
            continue
        for name, source in zip(node.outputs, sources, strict=True):
            same[name] = source if name else ""
            if name in named:
                kept.append(Node("Identity", (source,), (name,), {}, TRANSLATIONS["Identity"]))
    return kept
