"""Let a product or convolution apply the elementwise node that follows it, before it stores its result."""

from __future__ import annotations

from evenflame._compiler.ir.fused import WithEpilogue
from evenflame._compiler.ir.graph import Graph, Node, Result, Value
from evenflame._compiler.ir.primitives import same_shape
from evenflame._compiler.passes.elementwise_fusion import formula_of, fused
from evenflame._ops.fusion import Elementwise


def fuse_epilogues(graph: Graph) -> None:
    users = graph.users()
    position = {node: at for at, node in enumerate(graph.nodes)}

    def can_absorb(x: Value, node: Node) -> bool:
        if not isinstance(x, Result) or not x.node.primitive.takes_epilogue or x.is_constant:
            return False
        return all(user is node for user in users[x]) and same_shape(x.type, node.results[0].type)

    absorbed: set[Node] = set()
    for at, node in enumerate(graph.nodes):
        is_elementwise = isinstance(node.primitive, Elementwise) or formula_of(node) is not None
        totals = [x for x in node.values if is_elementwise and len(node.results) == 1 and can_absorb(x, node)]
        if not totals:
            continue
        # The latest, so that no kernel is moved far from its operands.
        total = max((x for x in totals if isinstance(x, Result)), key=lambda x: position[x.node])
        tail = node if isinstance(node.primitive, Elementwise) else fused([node], node.results)
        assert isinstance(tail.primitive, Elementwise)
        main, place = total.node, next(at for at, x in enumerate(tail.operands) if x is total)
        primitive = WithEpilogue(main.primitive, len(main.operands), tail.primitive, place, total.type.dtype)
        others = [x for x in tail.operands if x is not total]
        graph.nodes[at] = Node.taking_over(tail.results, primitive, [*main.operands, *others])
        absorbed.add(main)
    graph.nodes = [node for node in graph.nodes if node not in absorbed]
