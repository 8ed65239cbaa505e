"""`torch.utils._pytree`: evenflame's one pytree, under the names that libraries use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evenflame._core import pytree
from evenflame._core.pytree import (  # noqa: F401  These are the module's names.
    SUPPORTED_NODES,
    Context,
    FlattenFunc,
    GetAttrKey,
    IsLeaf,
    KeyEntry,
    KeyPath,
    MappingKey,
    NodeDef,
    PyTree,
    SequenceKey,
    TreeSpec,
    UnflattenFunc,
    register_dataclass,
    register_pytree_node,
    tree_flatten,
    tree_leaves,
    tree_leaves_with_path,
    tree_map,
    tree_structure,
    tree_unflatten,
)

_register_pytree_node = register_pytree_node
_dict_flatten = pytree.dict_flatten
_dict_flatten_with_keys = pytree.dict_flatten_with_keys
_dict_unflatten = pytree.dict_unflatten


def _picker(wanted: Any) -> Callable[[Any], bool]:
    """`wanted` is a class, several classes, or a predicate."""
    is_predicate = callable(wanted) and not isinstance(wanted, type)
    return wanted if is_predicate else lambda x: isinstance(x, wanted)


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return pytree.registered_def(type(tree)) is None or bool(is_leaf and is_leaf(tree))


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[Any]:
    return iter(tree_leaves(tree, is_leaf))


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_map_(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    for row in zip(leaves, *map(spec.flatten_up_to, rests), strict=True):
        func(*row)
    return tree


def tree_map_only(wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    picks = _picker(wanted)
    return tree_map(lambda x: func(x) if picks(x) else x, tree, is_leaf=is_leaf)


def tree_map_only_(wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    picks = _picker(wanted)
    return tree_map_(lambda x: func(x) if picks(x) else x, tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_leaves(tree, is_leaf)))


def tree_all_only(wanted: Any, /, pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, filter(_picker(wanted), tree_leaves(tree, is_leaf))))


def tree_any_only(wanted: Any, /, pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, filter(_picker(wanted), tree_leaves(tree, is_leaf))))


def tree_flatten_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    pairs, spec = tree_flatten_with_path(tree, is_leaf)
    rows = zip(pairs, *map(spec.flatten_up_to, rests), strict=True)
    return spec.unflatten(func(*pair, *others) for pair, *others in rows)


def keystr(kp: KeyPath) -> str:
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    for key in kp:
        obj = key.get(obj)
    return obj


def LeafSpec() -> TreeSpec:
    return pytree.LEAF


treespec_leaf = LeafSpec


def _get_node_type(tree: PyTree) -> type:
    """The tree's key in `SUPPORTED_NODES`, which gains each class of named tuple when it is first asked for."""
    if (definition := pytree.registered_def(type(tree))) is not None:
        SUPPORTED_NODES.setdefault(type(tree), definition)
    return type(tree)


def _list_flatten(node: list[Any]) -> tuple[list[Any], Context]:
    return node, None


def _list_flatten_with_keys(node: list[Any]) -> tuple[list[Any], Context]:
    return [(SequenceKey(at), value) for at, value in enumerate(node)], None


def _list_unflatten(values: Iterable[Any], context: Context) -> list[Any]:
    return list(values)


def is_structseq_instance(obj: Any) -> bool:
    """Return whether it is a tuple with fields that is written in C, such as `os.stat_result`."""
    return isinstance(obj, tuple) and hasattr(type(obj), "n_sequence_fields")
