"""Fuse a sum or mean along the last dimension with the elementwise nodes around it, as in an RMS norm.

terms = before(...)                  for each element
scale = between(mean(terms), ...)    for each row
out = after(scale, ...)              for each element
"""

from __future__ import annotations

from evenflame._codegen.symbolic import known_equal, typical
from evenflame._compiler.ir.graph import Graph, Node, Operand, Result, Value
from evenflame._compiler.ir.primitives import same_shape
from evenflame._compiler.ir.rowwise import Phase, RowSteps, Rowwise
from evenflame._compiler.passes.elementwise_fusion import formula_of
from evenflame._ops.fusion import Elementwise
from evenflame._ops.reductions.statistics import Mean
from evenflame._ops.reductions.totals import Sum

_SHORTEST_ROW = 16
_LONGEST_ROW = 1 << 14  # One thread takes a whole row, and reads it twice.

_Users = dict[Value, list[Node | None]]


def fuse_rows(graph: Graph) -> None:
    users = graph.users()
    position = {node: at for at, node in enumerate(graph.nodes)}
    absorbed: set[Node] = set()
    for node in filter(_reduces_rows, list(graph.nodes)):
        chain = _following(node, users)
        if not chain or absorbed.intersection(chain):
            continue
        last = position[chain[-1]]
        before = _producer(node, users)
        if before is not None and before not in absorbed:
            # It moves down to the end of the chain, so nothing may need its other results sooner.
            others = (user for x in before.results for user in users[x] if user not in (None, node, chain[-1]))
            before = before if all(position[user] > last for user in others if user) else None
        else:
            before = None
        members = [*filter(None, [before]), node, *chain]
        graph.nodes[last] = _fused(before, node, chain, users)
        absorbed.update(members)
    graph.nodes = [node for node in graph.nodes if node not in absorbed]


def _reduces_rows(node: Node) -> bool:
    if not isinstance(reduction := node.primitive, Mean | Sum) or node.is_folded:
        return False
    x, total = node.values[0].type, node.results[0].type
    if reduction.dims != (x.ndim - 1,) or not reduction.keepdim or not total.dtype.is_floating_point:
        return False
    return (
        x.dtype is total.dtype
        and known_equal(x.strides[-1], 1)
        and _SHORTEST_ROW <= typical(x.shape[-1]) <= _LONGEST_ROW
    )


def _following(reduction: Node, users: _Users) -> list[Node]:
    """Perhaps a node on the totals, and then one on whole rows. Empty if the totals have other uses too."""
    total, chain = reduction.results[0], []
    for _ in range(2):
        (user, *others) = dict.fromkeys(users[total] or [None])
        if user is None or others or formula_of(user) is None:
            break
        chain.append(user)
        if same_shape(user.results[0].type, reduction.values[0].type):
            return chain
        if len(user.results) > 1 or not same_shape(user.results[0].type, total.type):
            break
        total = user.results[0]
    return []


def _producer(reduction: Node, users: _Users) -> Node | None:
    terms = reduction.values[0]
    return terms.node if isinstance(terms, Result) and formula_of(terms.node) is not None else None


def _fused(before: Node | None, reduction: Node, chain: list[Node], users: _Users) -> Node:
    terms, after = reduction.values[0], chain[-1]
    stored = [x for x in (before.results if before else ()) if any(user is not reduction for user in users[x])]
    totals = [reduction.results[0], *(node.results[0] for node in chain[:-1])]
    inputs: list[Operand] = []

    def source(x: Operand) -> int | None:
        """As `Phase.sources` counts."""
        if isinstance(x, Value):
            if x in totals:
                return None
            if x in stored:
                return stored.index(x)
        at = next((at for at, y in enumerate(inputs) if y is x and isinstance(x, Value)), len(inputs))
        inputs[at : at + 1] = [x]
        return len(stored) + len(after.results) + at

    def phase(node: Node) -> Phase:
        formula = formula_of(node)
        assert formula is not None
        return Phase(formula, tuple(map(source, node.operands)))

    members = [*filter(None, [before]), reduction, *chain]
    results = [*stored, *after.results]
    steps = RowSteps(
        before=phase(before) if before else Phase(None, (source(terms),)),
        term=terms.index if before and isinstance(terms, Result) else 0,
        stored=tuple(x.index for x in stored),
        is_mean=isinstance(reduction.primitive, Mean),
        element=terms.type.dtype._scalar,
        between=phase(chain[0]) if len(chain) > 1 else Phase(None, (None,)),
        after=phase(after),
        output_count=len(results),
    )
    primitive = Rowwise(
        steps,
        dtypes=tuple(x.type.dtype for x in results),
        names=tuple(node.primitive.name for node in members),
        cost=sum(node.primitive.cost if isinstance(node.primitive, Elementwise) else 1 for node in members),
    )
    return Node.taking_over(results, primitive, inputs)
