"""Let attention read grouped keys and values where they lie, when the model repeats them for each query head."""

from __future__ import annotations

from dataclasses import replace

from evenflame._codegen.symbolic import all_known_equal, known_equal
from evenflame._compiler.ir.graph import Graph, Node, Result, Value
from evenflame._ops.attention.primitives import Attend
from evenflame._ops.conversion import Convert
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.views import Expand, Permute, Reshape


def group_repeated_keys(graph: Graph) -> None:
    """Heads become (groups, repeats), and the keys broadcast along the repeats."""

    def reshaped(x: Value, *shape: int) -> Value:
        return graph.add(Reshape(shape), x)[0]

    def in_groups(x: Value, groups: int) -> Value:
        if x.type.ndim < 3:
            return x
        *batch, heads, rows, columns = x.type.shape
        return reshaped(x, *batch, *((1, 1) if known_equal(heads, 1) else (groups, heads // groups)), rows, columns)

    def grouped(node: Node) -> list[Value] | None:
        match node:
            case Node(Attend(shard=None) as attend, [query, Result() as key, Result() as value, mask, *dropout]):
                own_key, own_value = _before_repeating(key), _before_repeating(value)
            case _:
                return None
        if own_key is None or own_value is None or not query.type.ndim == key.type.ndim == value.type.ndim:
            return None
        are_alike = all_known_equal(own_key.type.shape[:-2], own_value.type.shape[:-2])
        if not are_alike or not known_equal(query.type.shape[-3], key.type.shape[-3]):
            return None
        groups = own_key.type.shape[-4]
        operands = in_groups(query, groups), own_key, own_value, mask and in_groups(mask, groups)
        results = graph.add(attend, *operands, *dropout)
        return [reshaped(new, *old.type.shape) for new, old in zip(results, node.results, strict=True)]

    def grouped_product(node: Node) -> Value | None:
        """For attention that is written as `matmul` and `softmax`."""
        match node:
            case Node(MatMul() as product, [left, Result() as right, None]) if left.type.ndim == right.type.ndim >= 3:
                transposed = _before_transposing(right)
            case _:
                return None
        own = _before_repeating(transposed or right)
        if own is None or not known_equal(left.type.shape[-3], right.type.shape[-3]):
            return None
        product = replace(product, transposes_right=product.transposes_right != (transposed is not None))
        (result,) = graph.add(product, in_groups(left, own.type.shape[-4]), own, None)
        return reshaped(result, *node.results[0].type.shape)

    graph.rewrite(lambda node: grouped(node) or grouped_product(node))


def _before_transposing(x: Result) -> Result | None:
    match x.node:
        case Node(Permute(order), [Result() as source]):
            *batch, rows, columns = range(len(order))
            return source if order == (*batch, columns, rows) else None
    return None


def _before_repeating(x: Result) -> Value | None:
    """Of shape (..., groups, 1, length, features), if `x` is that with each group repeated."""
    match x.node:
        case Node(Reshape(), [Result(Node(Convert(), [Result(Node(Expand(), [source])) as repeated]))]):
            if source.type.dtype is not x.type.dtype or not source.type.ndim == repeated.type.ndim >= 4:
                return None
            *batch, groups, repeats, length, features = repeated.type.shape
            shapes = (*batch, groups, 1, length, features), (*batch, groups * repeats, length, features)
            return source if all(map(all_known_equal, (source.type.shape, x.type.shape), shapes)) else None
    return None
