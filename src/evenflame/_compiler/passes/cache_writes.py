"""Fuse `cache.index_copy_(dim, positions, rows)` with the check of its positions and the node that computes its rows.

A key is then rotated straight into its place in the cache, in one launch.
"""

from __future__ import annotations

from evenflame._codegen.symbolic import known_equal, typical
from evenflame._compiler.ir.cache_write import CacheWrite
from evenflame._compiler.ir.graph import Graph, Node, Result, Value
from evenflame._ops.fusion import Elementwise
from evenflame._ops.gathering import Scatter
from evenflame._ops.joining import Concat
from evenflame._ops.views import Expand, Reshape

_SHORTEST_ROW = 8  # Vectors run along the rows.


def fuse_cache_writes(graph: Graph) -> None:
    users = graph.users()

    def is_private(x: Value) -> bool:
        return not x.is_constant and len(users.get(x, ())) == 1

    def producer(rows: Value) -> Node | None:
        """The elementwise node whose results, side by side, are these rows and nothing else."""
        parts = [rows]
        match rows:
            case Result(Node(Concat(dim)) as joining) if dim == rows.type.ndim - 1:
                parts = joining.values
        if not isinstance(first := parts[0], Result) or not isinstance(first.node.primitive, Elementwise):
            return None
        is_alike = all(is_private(x) and x.type.dtype is rows.type.dtype for x in (rows, *parts))
        return first.node if is_alike and parts == first.node.results else None

    def fused(node: Node) -> list[Result] | None:
        match node:
            case Node(Scatter("index_copy", dim, "replace") as scatter, [whole, index, rows]) if not node.is_folded:
                positions = _positions_along(index, dim)
            case _:
                return None
        if positions is None or dim == rows.type.ndim - 1 or typical(rows.type.shape[-1]) < _SHORTEST_ROW:
            return None
        source = producer(rows)
        computing = source.primitive if source and isinstance(source.primitive, Elementwise) else None
        operands = source.operands if source else [rows]
        return graph.add(CacheWrite(scatter, computing), whole, positions, *operands, types=[node.results[0].type])

    graph.rewrite(fused)


def _positions_along(index: Value, dim: int) -> Value | None:
    """The one-dimensional tensor that `index` repeats along every dimension but `dim`, if there is one."""
    length = index.type.shape[dim]
    match index:
        case Result(Node(Expand(), [source])) if source.type.ndim == index.type.ndim:
            index = source
    if not all(known_equal(size, length if at == dim else 1) for at, size in enumerate(index.type.shape)):
        return None
    match index:
        case Result(Node(Reshape(), [source])) if source.type.ndim == 1:
            return source
    return None
