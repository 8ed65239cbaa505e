"""Give convolutions channels-last results, which their kernels read and write directly, and let the rest follow."""

from __future__ import annotations

import collections

from evenflame._codegen.symbolic import known_equal, typical
from evenflame._compiler.ir.fused import main_of
from evenflame._compiler.ir.graph import Graph, Node, Value, infer, type_of
from evenflame._compiler.ir.primitives import Relayout, same_layout
from evenflame._core.types import TensorType, channels_last_order
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution
from evenflame._ops.joining import Concat

_FEWEST_CHANNELS_WORTH_MOVING = 8


def _is_convolution(node: Node) -> bool:
    return isinstance(main_of(node.primitive), Convolution | TransposedConvolution) and not node.is_folded


def _channels_last(type: TensorType) -> TensorType:
    return type.in_order(channels_last_order(type.ndim))


def _has_dense_channels(type: TensorType) -> bool:
    return type.ndim > 2 and known_equal(type.strides[1], 1)


def propagate_layouts(graph: Graph) -> None:
    readers = collections.Counter(node.operands[0] for node in graph.nodes if _is_convolution(node))
    moved: dict[Value, Value] = {}

    def lay_out(node: Node) -> None:
        if _is_convolution(node) and readers[x := node.operands[0]] > 1 and _is_worth_moving(x):
            # Once, where each convolution would make its own copy.
            node.operands[0] = moved[x] = moved.get(x) or graph.add(Relayout(_channels_last(x.type).strides), x)[0]
        types = infer(node.primitive, [type_of(x) for x in node.operands])
        if _is_convolution(node) or _joins_channels_last(node):
            types = (_channels_last(types[0]),)
        for result, type in zip(node.results, types, strict=True):
            result.type = type

    graph.rewrite(lay_out)


def _is_worth_moving(x: Value) -> bool:
    return not _has_dense_channels(x.type) and typical(x.type.shape[1]) >= _FEWEST_CHANNELS_WORTH_MOVING


def _joins_channels_last(node: Node) -> bool:
    """Whether most of a concatenation is channels-last already."""
    if not isinstance(node.primitive, Concat) or node.is_folded:
        return False
    moved = sum(
        x.type.numel for x in node.values if _has_dense_channels(x.type) and not same_layout(x.type, x.type.new())
    )
    return 2 * typical(moved) >= typical(node.results[0].type.numel) > 0
