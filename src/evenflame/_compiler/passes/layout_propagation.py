"""Give convolutions channels-last results, which their kernels read and write directly, and let the rest follow."""

from __future__ import annotations

from evenflame._compiler.fused import main_of
from evenflame._compiler.graph import Graph, infer, type_of
from evenflame._core.types import channels_last_order
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution


def propagate_layouts(graph: Graph) -> None:
    for node in graph.nodes:
        types = infer(node.primitive, [type_of(x) for x in node.operands])
        if isinstance(main_of(node.primitive), Convolution | TransposedConvolution) and not node.is_folded:
            types = (types[0].in_order(channels_last_order(types[0].ndim)),)
        for result, type in zip(node.results, types, strict=True):
            result.type = type
