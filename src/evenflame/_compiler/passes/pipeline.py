"""The order of the passes."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.passes.banding import run_in_bands
from evenflame._compiler.passes.cache_writes import fuse_cache_writes
from evenflame._compiler.passes.common_subexpressions import share_common_subexpressions
from evenflame._compiler.passes.concat_fusion import fuse_concatenations
from evenflame._compiler.passes.constant_folding import fold_constants
from evenflame._compiler.passes.dead_code import remove_dead_code
from evenflame._compiler.passes.elementwise_fusion import fuse_elementwise
from evenflame._compiler.passes.epilogue_fusion import fuse_epilogues
from evenflame._compiler.passes.grouped_keys import group_repeated_keys
from evenflame._compiler.passes.layout_propagation import propagate_layouts
from evenflame._compiler.passes.row_fusion import fuse_rows
from evenflame._compiler.passes.sibling_products import merge_sibling_products
from evenflame._compiler.passes.simplification import simplify

Pass = Callable[[Graph], None]

CLEANING: tuple[Pass, ...] = (simplify, share_common_subexpressions, remove_dead_code)
OPTIMIZING: tuple[Pass, ...] = (
    group_repeated_keys,
    remove_dead_code,
    fold_constants,  # Before fusion, which would otherwise compute constants again on every run.
    fuse_elementwise,
    fuse_concatenations,
    remove_dead_code,
    fuse_cache_writes,
    remove_dead_code,
    fuse_rows,
    fuse_epilogues,
    merge_sibling_products,  # After epilogues, which are worth more.
    fold_constants,  # The merged weights.
    propagate_layouts,
    run_in_bands,
)


def optimized(graph: Graph, backend: Callable[[Graph], None] | None = None, *, verify: bool = False) -> Graph:
    """A new graph with the same inputs and constants. With `verify`, a pass that breaks it is named."""
    graph = graph.copy()
    for step in (*CLEANING, *([backend] if backend else ()), *OPTIMIZING):
        step(graph)
        if verify or step is backend:
            try:
                graph.verify()
            except RuntimeError as error:
                raise RuntimeError(f"after {getattr(step, '__name__', step)}: {error}") from None
    return graph
