"""Recognise a graph of a model that generates one token at a time."""

from __future__ import annotations

from evenflame._compiler.ir.cache_write import CacheWrite
from evenflame._compiler.ir.fused import main_of
from evenflame._compiler.ir.graph import Graph, Node, Result, Value
from evenflame._compiler.passes.placement import is_copy
from evenflame._core.primitive import View
from evenflame._ops.attention.primitives import Attend
from evenflame._ops.gathering import Scatter
from evenflame._ops.joining import Concat
from evenflame._ops.products.primitive import MatMul


def is_decoder(graph: Graph) -> bool:
    """Whether the keys of some attention outlive the run, as those in a key-value cache do.

    Such a model spends its time in steps of a few rows, which stream weights from memory as fast in their own layout
    as in any other. So no graph of it keeps packed or merged copies, which would double its memory.
    """
    kept = set(map(_memory_of, graph.results))
    return any(_reads_keys(node) and _memory_of(node.values[1]) in kept for node in graph.nodes)


def _reads_keys(node: Node) -> bool:
    """Attention that is written as `matmul` and `softmax` is known by the writes that fill its cache."""
    if isinstance(main_of(node.primitive), MatMul):
        keys = _memory_of(node.values[1])
        is_written = isinstance(keys, Result) and isinstance(keys.node.primitive, Scatter | CacheWrite | Concat)
        return is_written and keys.type.ndim >= 3
    return isinstance(node.primitive, Attend)


def _memory_of(x: Value) -> Value:
    while isinstance(x, Result) and (isinstance(x.node.primitive, View) or is_copy(x.node)):
        x = x.node.values[0]
    return x
