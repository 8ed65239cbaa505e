"""Join elementwise nodes of one shape, so that what passes between them stays in registers."""

from __future__ import annotations

from dataclasses import dataclass, field

from evenflame._compiler.ir.graph import Graph, Node, Operand, Result, Value, type_of
from evenflame._compiler.ir.primitives import same_shape
from evenflame._kernels.elementwise import Formula
from evenflame._ops.fusion import Elementwise, Line, Script
from evenflame._ops.quantized import QUANTIZE

_MOST_NODES = 24
_MOST_STREAMS = 10  # Beyond this, pointers spill from the registers and prefetchers lose track.


@dataclass(eq=False)
class _Group:
    """Runs where its last node did. It is closed once something outside has read one of its results."""

    nodes: list[Node]
    is_open: bool = True
    streams: set[Value] = field(default_factory=set)


def formula_of(node: Node) -> Formula | None:
    """What an elementwise node computes, with all of its conversions."""
    return None if node.is_folded else node.primitive.elementwise_formula(*map(type_of, node.operands))


def fuse_elementwise(graph: Graph) -> None:
    users, group_of = graph.users(), _groups(graph)
    position = {node: at for at, node in enumerate(graph.nodes)}
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        if (group := group_of.get(node)) is None:
            graph.nodes.append(node)
        elif node is group.nodes[-1]:
            members = sorted(group.nodes, key=position.__getitem__)
            kept = [x for member in members for x in member.results if any(user not in members for user in users[x])]
            graph.nodes.append(node if len(members) == 1 else fused(members, kept))


def _groups(graph: Graph) -> dict[Node, _Group]:
    group_of: dict[Node, _Group] = {}
    for node in graph.nodes:
        feeding = dict.fromkeys(group_of[x.node] for x in node.values if isinstance(x, Result) and x.node in group_of)
        own = None
        if formula_of(node) is not None:
            own = group_of[node] = _Group([node], streams={x for x in node.values if x.type.ndim})
        for group in feeding:
            if own is not None and _can_join(group, own):
                own.nodes, own.streams = [*group.nodes, *own.nodes], _streams(group, own)
                group_of.update(dict.fromkeys(group.nodes, own))
            else:
                group.is_open = False
    return group_of


def _streams(first: _Group, second: _Group) -> set[Value]:
    return (first.streams | second.streams) - {x for node in first.nodes for x in node.results}


def _can_join(earlier: _Group, later: _Group) -> bool:
    if earlier.nodes[-1].primitive is QUANTIZE:
        return False  # Bytes are the cheapest thing to store, and a group with one result can be an epilogue.
    if not earlier.is_open or not same_shape(earlier.nodes[-1].results[0].type, later.nodes[-1].results[0].type):
        return False
    return len(earlier.nodes) + len(later.nodes) <= _MOST_NODES and len(_streams(earlier, later)) <= _MOST_STREAMS


def fused(members: list[Node], kept: list[Result]) -> Node:
    """One node for `members`, which takes over the results in `kept`."""
    inside = [x for member in members for x in member.results]
    inputs: list[Operand] = []
    places: dict[tuple[Node, int] | Value, int] = {}
    for member in members:
        for at, x in enumerate(member.operands):
            if (key := x if isinstance(x, Value) else (member, at)) not in places and key not in inside:
                places[key] = len(inputs)
                inputs.append(x)
    places |= {x: at for at, x in enumerate(inside, len(inputs))}

    lines = []
    for member in members:
        formula = formula_of(member)
        assert formula is not None
        keys = (x if isinstance(x, Value) else (member, at) for at, x in enumerate(member.operands))
        lines.append(Line(formula, tuple(places[key] for key in keys)))
    primitive = Elementwise(
        Script(tuple(lines), tuple(places[x] for x in kept)),
        tuple(x.type.dtype for x in kept),
        tuple(member.primitive.name for member in members),
        sum(getattr(member.primitive, "cost", 1) for member in members),
    )
    return Node.taking_over(kept, primitive, inputs)
