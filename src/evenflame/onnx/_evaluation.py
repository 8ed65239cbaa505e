"""Run one node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from evenflame.onnx._graph import Node
from evenflame.onnx._known import known


def evaluate(node: Node, values: Mapping[str, Any], bodies: Mapping[str, Any] | None = None) -> tuple[Any, ...]:
    """`bodies` are the functions that stand for the node's graphs."""
    return evaluate_on(node, [values[name] if name else None for name in node.inputs], bodies)


def evaluate_on(node: Node, inputs: Sequence[Any], bodies: Mapping[str, Any] | None = None) -> tuple[Any, ...]:
    translation, operands = node.translation, list(inputs)
    assert translation is not None
    try:
        for position in translation.reads:
            if position < len(operands) and operands[position] is not None:
                operands[position] = known(operands[position])
        results = translation.function(*operands, **({**node.attributes, **bodies} if bodies else node.attributes))
    except Exception as error:
        shapes = ", ".join(str(getattr(x, "_type", type(x).__name__)) for x in operands)
        error.add_note(f"In {node}, with inputs {shapes}.")
        raise
    return results if type(results) is tuple else (results,)
