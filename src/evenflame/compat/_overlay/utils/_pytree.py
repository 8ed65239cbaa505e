"""Take nested containers apart into leaves and a description, and put them together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

Context = Any
PyTree = Any
IsLeaf = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    flatten_fn: Callable[[Any], tuple[Iterable[Any], Context]]
    unflatten_fn: Callable[[list[Any], Context], Any]


class MappingKey(NamedTuple):
    key: Any


def _dict_flatten(d: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(d.values()), list(d)


def _dict_flatten_with_keys(d: dict[Any, Any]) -> tuple[list[Any], Context]:
    return [(MappingKey(key), value) for key, value in d.items()], list(d)


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


SUPPORTED_NODES: dict[Any, NodeDef] = {
    tuple: NodeDef(lambda x: (x, None), lambda items, _: tuple(items)),
    list: NodeDef(lambda x: (x, None), lambda items, _: items),
    NamedTuple: NodeDef(lambda x: (x, type(x)), lambda items, kind: kind._make(items)),
    deque: NodeDef(lambda x: (x, x.maxlen), deque),
    dict: NodeDef(_dict_flatten, _dict_unflatten),
    OrderedDict: NodeDef(_dict_flatten, lambda items, keys: OrderedDict(_dict_unflatten(items, keys))),
    defaultdict: NodeDef(
        lambda x: (x.values(), (x.default_factory, list(x))),
        lambda items, context: defaultdict(context[0], _dict_unflatten(items, context[1])),
    ),
}


def register_pytree_node(cls: type, flatten_fn: Any, unflatten_fn: Any, **for_serializing: Any) -> None:
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as a pytree node.")
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


_register_pytree_node = register_pytree_node


@dataclass(frozen=True)
class TreeSpec:
    """A tree without its leaves. A leaf's `type` is None."""

    type: Any = None
    context: Context = None
    children_specs: tuple[TreeSpec, ...] = ()

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"tree_unflatten: the tree has {self.num_leaves} leaves, but got {len(leaves)}.")
        return self._filled(iter(leaves))

    def flatten_up_to(self, tree: PyTree) -> list[Any]:
        """The parts of `tree` that lie where this has leaves."""
        if self.is_leaf():
            return [tree]
        if _kind(tree) is not self.type:
            raise ValueError(f"the trees differ: expected {self.type}, but got {type(tree)}.")
        if self.type is dict and set(tree) == set(self.context):
            tree = {key: tree[key] for key in self.context}
        children, context = SUPPORTED_NODES[self.type].flatten_fn(tree)
        if context != self.context:
            raise ValueError(f"the trees differ: expected {self.context}, but got {context}.")
        return [leaf for spec, x in zip(self.children_specs, children, strict=True) for leaf in spec.flatten_up_to(x)]

    def _filled(self, leaves: Iterator[Any]) -> PyTree:
        if self.is_leaf():
            return next(leaves)
        return SUPPORTED_NODES[self.type].unflatten_fn([x._filled(leaves) for x in self.children_specs], self.context)


def _kind(tree: PyTree) -> Any:
    is_named = isinstance(tree, tuple) and hasattr(tree, "_make") and type(tree) not in SUPPORTED_NODES
    return NamedTuple if is_named else type(tree)


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves = []

    def describe(node: PyTree) -> TreeSpec:
        if (kind := _kind(node)) not in SUPPORTED_NODES or (is_leaf and is_leaf(node)):
            leaves.append(node)
            return TreeSpec()
        children, context = SUPPORTED_NODES[kind].flatten_fn(node)
        return TreeSpec(kind, context, tuple(map(describe, children)))

    return leaves, describe(tree)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_only(wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Map the leaves of some types, or those that a predicate picks."""
    is_predicate = callable(wanted) and not isinstance(wanted, type)
    picks = wanted if is_predicate else lambda x: isinstance(x, wanted)
    return tree_map(lambda x: func(x) if picks(x) else x, tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_leaves(tree, is_leaf)))
