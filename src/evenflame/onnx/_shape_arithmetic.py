"""The nodes that work out shapes. They are evaluated while planning, on numbers that may be symbolic sizes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

import evenflame as ef
from evenflame._codegen.symbolic import fixed, is_symbolic, sym_int, sym_max, sym_min
from evenflame.onnx._evaluation import evaluate_on
from evenflame.onnx._graph import Node
from evenflame.onnx._known import Known, as_eager_code, known, known_numbers
from evenflame.onnx._tensors import DTYPES

_MOST_REMEMBERED = 8192
_MOST_REMEMBERED_ELEMENTS = 256

_MOVED_INPUTS = {
    **dict.fromkeys(
        ["Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Reshape", "Slice", "Split"], slice(0, 1)
    ),
    **dict.fromkeys(["Squeeze", "Tile", "Transpose", "Unsqueeze"], slice(0, 1)),
    **dict.fromkeys(("ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}
"""The operators that only move elements, and the inputs that those come from."""

_LIMITS = {ef.int64: math.inf, ef.int32: 1 << 31, ef.float64: 1 << 53, ef.float32: 1 << 24}
"""Below these, a type holds every whole number."""

_remembered: dict[Hashable, tuple[Known, ...]] = {}


def reads_of(node: Node) -> list[str]:
    """The inputs whose values its translation asks for."""
    assert node.translation is not None
    return [node.inputs[at] for at in node.translation.reads if at < len(node.inputs) and node.inputs[at]]


def values_needed(node: Node) -> Sequence[str]:
    """To evaluate it while planning."""
    return () if node.op in ("Shape", "Size") else node.uses


def shape_arithmetic(nodes: Sequence[Node], constants: Collection[str]) -> set[Node]:
    """The nodes that are evaluated while planning: they follow from shapes alone, and some shape follows from them."""
    static, candidates = set(constants), set()
    for node in nodes:
        if node.translation and not node.translation.eager and static.issuperset(values_needed(node)):
            static.update(node.outputs)
            candidates.add(node)
    needed, chosen = set[str](), set()
    for node in reversed(nodes):
        if node in candidates and (not values_needed(node) or not needed.isdisjoint(node.outputs)):
            chosen.add(node)
        needed.update(values_needed(node) if node in chosen else reads_of(node))
    return chosen


def evaluate_while_planning(
    node: Node, values: Mapping[str, Any], of_this_trace: dict[Hashable, tuple[Known, ...]]
) -> tuple[Known, ...]:
    """Layers repeat the same arithmetic, so results are remembered: those with symbols only in `of_this_trace`."""
    if node.op in ("Shape", "Size"):
        shape, options = values[node.inputs[0]].shape, node.attributes
        sizes: Any = shape[options.get("start") : options.get("end")] if node.op == "Shape" else (math.prod(shape),)
        key: Hashable = node.op, *[size.key if is_symbolic(size) else size for size in sizes]
        if key not in of_this_trace:
            of_this_trace[key] = (known_numbers(sizes, (len(sizes),) if node.op == "Shape" else (), ef.int64),)
        return of_this_trace[key]
    inputs = [values[name] if name else None for name in node.inputs]
    if any(x is not None and x.is_symbolic for x in inputs):
        key = _key(node, inputs)
        if key not in of_this_trace:
            of_this_trace[key] = _on_symbols(node, inputs) or _on_numbers(node, list(map(_fixed, inputs)))
        return of_this_trace[key]
    return _on_numbers(node, inputs)


def _fixed(x: Known | None) -> Known | None:
    """With plain numbers, for which alone the plan then holds."""
    return x if x is None or not x.is_symbolic else known_numbers(list(map(fixed, x.numbers)), x.shape, x.dtype)


def _key(node: Node, inputs: Sequence[Known | None]) -> Hashable:
    return node.signature, *[None if x is None else x.key for x in inputs]


def _on_numbers(node: Node, inputs: Sequence[Known | None]) -> tuple[Known, ...]:
    if (results := _remembered.get(key := _key(node, inputs))) is None:
        with as_eager_code():
            results = tuple(map(known, evaluate_on(node, inputs)))
        if all(x is None or len(x.numbers) <= _MOST_REMEMBERED_ELEMENTS for x in (*results, *inputs)):
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            _remembered[key] = results
    return results


def _on_symbols(node: Node, inputs: Sequence[Any]) -> tuple[Known, ...] | None:
    """None if the result is no formula of the sizes."""
    if node.op in _MOVED_INPUTS and node.attributes.get("reduction", "none") == "none":
        return _moved(node, inputs)
    if any(x is not None and x.dtype not in _LIMITS for x in inputs):
        return None
    if node.op == "ReduceProd" and inputs[0].ndim == 1 and not node.attributes.get("noop_with_empty_axes"):
        shape, dtype = (1,) if node.attributes.get("keepdims", 1) else (), inputs[0].dtype
        numbers = [functools.reduce(_product, inputs[0].numbers)]
    elif formula := _formula(node, inputs[0].dtype):
        shape = np.broadcast_shapes(*(x.shape for x in inputs if x is not None))
        columns = [[None] * math.prod(shape) if x is None else _broadcast(x, shape) for x in inputs]
        numbers = list(map(formula, *columns))
        dtype = ef.bool if node.op in _COMPARISONS else DTYPES.get(node.attributes.get("to", 0), inputs[0].dtype)
    else:
        return None
    if dtype is not ef.bool and not all(_is_exact(x, dtype) for x in numbers):
        return None
    return (known_numbers(numbers, shape, dtype),)


def _broadcast(x: Known, shape: Sequence[int]) -> list[Any]:
    """Whole floats come as integers, on which algebra is exact."""
    numbers = [int(y) if type(y) is float and y.is_integer() else y for y in x.numbers]
    return [numbers[at] for at in np.broadcast_to(np.arange(len(numbers)).reshape(x.shape), shape).flat]


def _is_exact(x: Any, dtype: ef.dtype) -> bool:
    if x is None or dtype not in _LIMITS:
        return False
    return dtype is ef.int64 or bool(-_LIMITS[dtype] < x < _LIMITS[dtype])


def _moved(node: Node, inputs: Sequence[Any]) -> tuple[Known, ...]:
    """The node moves the numbers' positions in one list, which then say where each has gone."""
    sources, numbers = range(len(inputs))[_MOVED_INPUTS[node.op]], list[Any]()
    given: list[Known | None] = []
    for at, x in enumerate(inputs):
        if at in sources:
            given.append(known(np.arange(len(numbers), len(numbers) + len(x.numbers)).reshape(x.shape)))
            numbers += x.numbers
        else:
            given.append(_fixed(x))
    dtype = inputs[sources[0]].dtype
    return tuple(
        known_numbers([numbers[at] for at in positions.numbers], positions.shape, dtype)
        for positions in _on_numbers(node, given)
    )


def _is_power_of_two(x: Any) -> bool:
    return not is_symbolic(x) and math.frexp(x)[0] == 0.5


def _whole(formula: Callable[..., Any]) -> Callable[..., Any]:
    """A float32 sum or product of fractions is rounded, which a formula cannot say."""
    return lambda *numbers: None if any(x is None or isinstance(x, float) for x in numbers) else formula(*numbers)


def _product(x: Any, y: Any) -> Any:
    return x * y if _is_power_of_two(x) or _is_power_of_two(y) else _whole(operator.mul)(x, y)


def _truncated_quotient(x: Any, y: Any) -> Any:
    return x // y if x >= 0 and y > 0 else None


def _clipped(x: Any, least: Any = None, most: Any = None) -> Any:
    x = x if least is None else sym_max(x, least)
    return x if most is None else sym_min(x, most)


_COMPARISONS = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}
_FORMULAS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "Abs": abs,
    "Add": _whole(operator.add),
    "Ceil": math.ceil,
    "Clip": _clipped,
    "Floor": math.floor,
    "Max": lambda *numbers: functools.reduce(sym_max, numbers),
    "Min": lambda *numbers: functools.reduce(sym_min, numbers),
    "Mod": _whole(lambda x, y: x % y if x >= 0 and y > 0 else None),
    "Mul": _product,
    "Neg": operator.neg,
    "Relu": lambda x: sym_max(x, 0),
    "Sub": _whole(operator.sub),
}


def _formula(node: Node, dtype: ef.dtype) -> Callable[..., Any] | None:
    """Of one element, for an elementwise node. It returns None where the result would be rounded."""
    if node.op == "Cast":
        target = DTYPES[node.attributes["to"]]
        if target.is_floating_point:
            return _whole(operator.pos)
        return bool if target is ef.bool else sym_int
    if node.op == "Div" and dtype.is_floating_point:
        return lambda x, y: x / y if _is_power_of_two(y) else None
    return _truncated_quotient if node.op == "Div" else _FORMULAS.get(node.op)
