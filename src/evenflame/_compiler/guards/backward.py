"""Run the backward pass through a replayed call as one graph, without visiting its nodes in Python.

The graph is the engine's own work on those nodes, captured once. It takes the running total of each gradient that
leaves them, so every sum is made in eager mode's order.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from evenflame._compiler.runtime.executable import Executable
from evenflame._compiler.tracing.capture import DataDependentError, capture, window_key
from evenflame._compiler.tracing.lazy_layout import as_computed
from evenflame._core.engine import BackwardPass
from evenflame._core.graph import Edge, Node, PrimitiveNode, Saved
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU

_MOST_GRAPHS = 8


class ReplayedNode(PrimitiveNode):
    """As any other, if its shortcut declines."""

    __slots__ = ("position", "call", "shortcut")

    def __init__(self, position: int, call: object, shortcut: CompiledBackward, tracing: Callable[[], Any]) -> None:
        Node.__init__(self, ())
        self.position, self.call, self.shortcut, self.tracing = position, call, shortcut, tracing


class _Region:
    """The nodes of one call that a backward pass has still to run, and what goes in and out of them."""

    def __init__(self, backward_pass: BackwardPass, call: object) -> None:
        waiting = [node for node in backward_pass.waiting() if getattr(node, "call", None) is call]
        self.nodes: list[Any] = sorted(waiting, key=lambda node: node.birth)
        self.entries = [(node, at) for node in self.nodes for at in range(len(node.output_types))]
        self.exits: dict[Edge, None] = {}
        self.saved: dict[Hashable, Tensor] = {}
        self.uses: list[int] = []
        """For each saved operand, which of `saved` it is. Two may be one tensor in this call, and not in the next."""
        self._positions: dict[Hashable, int] = {}
        self.draws: dict[tuple[int, int], None] = {}
        self.needs: list[bool] = []
        self.is_ordinary = True
        inside = set(self.nodes)
        for node in self.nodes:
            self._read(node)
            for edge in node.edges:
                self.needs.append(is_needed := backward_pass.needs(edge))
                if not is_needed or edge[0] in inside:
                    continue
                if getattr(edge[0], "call", None) is call:
                    inside.add(edge[0])
                    self.nodes.append(edge[0])
                else:
                    self.exits[edge] = None
        self.is_ordinary &= not any(node in inside for node, _ in backward_pass.wanted or ())

    def _read(self, node: ReplayedNode) -> None:
        if node.operands is None or node.hooks is not None:
            self.is_ordinary = False
            return
        for x in (*node.operands, *node.outputs) if node.holds_tensors else ():
            if type(x) is Saved:
                self.is_ordinary &= x.counter.version == x.version
                key = window_key(x.kept)
                self.saved[key] = x.kept
                self.uses.append(self._positions.setdefault(key, len(self._positions)))
        if node.primitive.takes_draw and node.operands[-1] is not None:
            self.draws[node.operands[-2], node.operands[-1]] = None


class _Graph(NamedTuple):
    executable: Executable
    reached: list[int]
    """Which of a region's entries and exits its results are the new totals of."""
    ran: list[int]
    """Which of its nodes got a gradient."""


class CompiledBackward:
    def __init__(self) -> None:
        self._graphs: dict[Hashable, _Graph | None] = {}

    def __call__(self, backward_pass: BackwardPass, youngest: ReplayedNode) -> bool:
        """Do the work of all the call's nodes, or return False."""
        if modes.grad or modes.stack is not EMPTY:
            return False
        region = _Region(backward_pass, youngest.call)
        edges = [*region.entries, *region.exits]
        totals = [backward_pass.total(edge) for edge in edges]
        tensors = [*region.saved.values(), *(x for x in totals if x is not None)]
        if not region.is_ordinary or any(x._type.place is not CPU for x in tensors):
            return False
        inputs = [as_computed(x) for x in tensors]
        key = (
            tuple([(node.position, at) for node, at in region.entries]),
            tuple([x is None for x in totals]),
            (*region.needs, len(region.exits)),
            tuple([x._type for x in inputs]),
            tuple(region.uses),
            len(region.draws),
        )
        if key not in self._graphs:
            if len(self._graphs) >= _MOST_GRAPHS:
                return False
            self._graphs[key] = _compiled(region, totals, tensors, inputs)
        if (found := self._graphs[key]) is None:
            return False
        results = found.executable.run([*inputs, *(number for draw in region.draws for number in draw)])
        left = {edges[at]: x for at, x in zip(found.reached, results, strict=True)}
        backward_pass.skip([region.nodes[at] for at in found.ran], left)
        return True


def _compiled(
    region: _Region, totals: Sequence[Tensor | None], tensors: Sequence[Tensor], inputs: Sequence[Tensor]
) -> _Graph | None:
    ends = {edge: (Node((), [edge[0].output_types[edge[1]]]), 0) for edge in region.exits}
    reached: list[int] = []
    ran: list[int] = []

    def run(*placeholders: Tensor) -> list[Tensor]:
        twins = _twins(region.nodes, ends, dict(zip(region.saved, placeholders, strict=False)))
        edges = [*((twins[node], at) for node, at in region.entries), *ends.values()]
        roots = [edge for edge, total in zip(edges, totals, strict=True) if total is not None]
        inner = BackwardPass(retain_graph=False, wanted=set(ends.values()), accumulate=False)
        inner.run(roots, placeholders[len(region.saved) :], create_graph=False)
        reached.extend(at for at, edge in enumerate(edges) if edge in inner.found)
        ran.extend(at for at, node in enumerate(region.nodes) if twins[node].operands is None)
        return [inner.found[edges[at]] for at in reached]

    try:
        graph, state, _ = capture(run, tensors, draws=list(region.draws))
    except DataDependentError:
        return None
    if state or graph.updates or graph.draws != len(region.draws):
        return None
    for value, x in zip(graph.inputs, inputs, strict=False):
        value.type = x._type
    exits = [*[None] * len(region.entries), *ends.values()]
    types = [exits[at][0].output_types[0] for at in reached]  # type: ignore[index]
    return _Graph(Executable(graph, output_types=[x if x.is_dense else x.new() for x in types]), reached, ran)


def _twins(
    nodes: Sequence[ReplayedNode], ends: dict[Edge, Edge], stand_ins: dict[Hashable, Tensor]
) -> dict[Node, PrimitiveNode]:
    """Copies of the nodes, which hold `stand_ins` and lead to `ends`."""
    twins: dict[Node, PrimitiveNode] = {}
    for node in sorted(nodes, key=lambda node: node.birth):
        twin = twins[node] = object.__new__(PrimitiveNode)
        edges = [edge and ((twins[edge[0]], edge[1]) if edge[0] in twins else ends.get(edge)) for edge in node.edges]
        Node.__init__(twin, edges, node.output_types)
        twin.primitive, twin.holds_tensors = node.primitive, True
        twin.operands, twin.outputs = (
            [stand_ins[window_key(x.kept)] if type(x) is Saved else x for x in parts or ()]
            for parts in (node.operands, node.outputs)
        )
    return twins
