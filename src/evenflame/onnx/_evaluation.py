"""Run one node."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from evenflame.onnx._graph import Node
from evenflame.onnx._known import Known, as_eager_code, known

_MOST_REMEMBERED = 8192
_MOST_REMEMBERED_ELEMENTS = 256

_remembered: dict[Hashable, tuple[Known, ...]] = {}


def evaluate(node: Node, values: Mapping[str, Any], bodies: Mapping[str, Any] | None = None) -> tuple[Any, ...]:
    """`bodies` are the functions that stand for the node's graphs."""
    translation = node.translation
    assert translation is not None
    operands = [values[name] if name else None for name in node.inputs]
    try:
        for position in translation.reads:
            if position < len(operands) and operands[position] is not None:
                operands[position] = known(operands[position])
        results = translation.function(*operands, **(node.attributes | bodies if bodies else node.attributes))  # type: ignore[operator]
    except Exception as error:
        shapes = ", ".join(str(getattr(x, "_type", type(x).__name__)) for x in operands)
        error.add_note(f"In {node}, with inputs {shapes}.")
        raise
    return results if type(results) is tuple else (results,)


def evaluate_shape_arithmetic(node: Node, values: Mapping[str, Any]) -> tuple[Known, ...]:
    """For a node of `Known` inputs, or one that reads only a shape. Layers repeat these, so they are remembered."""
    reads_shape = node.op in ("Shape", "Size")
    key = node.signature, *[values[name].shape if reads_shape else name and values[name].key for name in node.inputs]
    if (results := _remembered.get(key)) is None:
        with as_eager_code():
            results = tuple(map(known, evaluate(node, values)))
        involved = (*results, *(() if reads_shape else (values[name] for name in node.uses)))
        if all(len(x.numbers) <= _MOST_REMEMBERED_ELEMENTS for x in involved):
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            _remembered[key] = results
    return results
