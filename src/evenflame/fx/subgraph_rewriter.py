"""Replacing each occurrence of one small program by another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from evenflame.fx._symbolic_trace import symbolic_trace
from evenflame.fx.graph_module import GraphModule, _copy_attr
from evenflame.fx.node import Node

__all__ = ["Match", "replace_pattern"]


class Match(NamedTuple):
    """`anchor` is the node that stood for the pattern's result, and `nodes_map` has one for each of its nodes."""

    anchor: Node
    nodes_map: dict[Node, Any]


def _matches(wanted: Any, found: Any, pairs: dict[Node, Any]) -> bool:
    """Whether `found` has the form of part of the pattern. If so, `pairs` has gained what stands for its nodes."""
    if isinstance(wanted, Node):
        if wanted in pairs:
            return pairs[wanted] is found or (not isinstance(found, Node) and pairs[wanted] == found)
        pairs[wanted] = found
        if wanted.op == "placeholder":
            return True
        is_alike = isinstance(found, Node) and (found.op, found.target) == (wanted.op, wanted.target)
        return is_alike and _matches((wanted.args, wanted.kwargs), (found.args, found.kwargs), pairs)
    if type(wanted) is not type(found):
        return False
    if isinstance(wanted, slice):
        return _matches((wanted.start, wanted.stop, wanted.step), (found.start, found.stop, found.step), pairs)
    if isinstance(wanted, dict):
        return wanted.keys() == found.keys() and all(_matches(wanted[key], found[key], pairs) for key in wanted)
    if isinstance(wanted, (tuple, list)):
        return len(wanted) == len(found) and all(_matches(x, y, pairs) for x, y in zip(wanted, found, strict=True))
    return bool(wanted == found)


def _traced(program: Callable[..., Any]) -> GraphModule:
    return program if isinstance(program, GraphModule) else symbolic_trace(program)


def replace_pattern(gm: GraphModule, pattern: Callable[..., Any], replacement: Callable[..., Any]) -> list[Match]:
    """Rewrite `gm` in place, and return where. Of occurrences that overlap, the first is taken.

    Args:
        pattern: returns one value. An occurrence counts only if nothing else uses its intermediate values.
        replacement: takes the same arguments.

    Example:
        >>> traced = ef.fx.symbolic_trace(lambda x: ef.log(ef.exp(x + 1)))
        >>> matches = ef.fx.replace_pattern(traced, lambda y: ef.log(ef.exp(y)), lambda y: y)
        >>> [node.name for node in traced.graph.nodes]
        ['x', 'add', 'output']
    """
    old, new = _traced(pattern).graph, _traced(replacement)
    inputs, new_inputs = (graph.find_nodes(op="placeholder") for graph in (old, new.graph))
    (result,) = old.output_node().args
    if not isinstance(result, Node) or result.op == "placeholder":
        raise NotImplementedError("replace_pattern: the pattern must compute and return exactly one value.")
    if len(inputs) != len(new_inputs) or not all(x.users for x in old.nodes if x.op != "output"):
        raise ValueError("replace_pattern: both must take the same arguments, and the pattern must use all it has.")
    matches, added = [], set[Node]()
    for anchor in list(gm.graph.nodes):
        pairs: dict[Node, Any] = {}
        if not _matches(result, anchor, pairs):
            continue
        inner = {found for wanted, found in pairs.items() if wanted.op != "placeholder"}
        given = [pairs[x] for x in inputs]
        is_needed = any(x.users.keys() - inner for x in inner - {anchor})
        if is_needed or inner & added or any(isinstance(x, Node) and x in inner for x in given):
            continue
        copies = dict(zip(new_inputs, given, strict=True))
        with gm.graph.inserting_before(anchor):
            anchor.replace_all_uses_with(gm.graph.graph_copy(new.graph, copies))
        added.update(copied for node, copied in copies.items() if node.op != "placeholder")
        for node in [x for x in reversed(gm.graph.nodes) if x in inner]:
            gm.graph.erase_node(node)
        matches.append(Match(anchor, pairs))
    for node in added:
        if node.op in ("get_attr", "call_module"):
            node.target = _adopted(new, gm, node.target)
    gm.recompile()
    return matches


def _adopted(source: GraphModule, gm: GraphModule, target: str) -> str:
    """The name under which `gm` has a member that the replacement uses. One that it has already is its own."""
    if target.startswith("_tensor_constant"):
        constant = getattr(source, target)
        while getattr(gm, target, constant) is not constant:
            target += "_"
        gm.register_buffer(target, constant)
    elif target not in {*dict(gm.named_modules()), *gm.state_dict(keep_vars=True)}:
        _copy_attr(source, gm, target)
    return target
