"""Pytrees: nested containers, taken apart into leaves and a `TreeSpec`, and put together again.

There is one registry of containers, and two ways to read a tree with it.

- The `tree_*` functions are PyTorch's. Only registered classes and named tuples are containers, and all else is a leaf.
- `flatten`, `rebuild`, `map_tensors` and `tensors_in` deal with a model's arguments and results. Their leaves are
  tensors, and they also open dataclasses, mutable mappings and subclasses of tuple and list that nobody registered.
"""

from __future__ import annotations

import builtins
import copy
import dataclasses
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple

from evenflame._core import devices, dtypes
from evenflame._core.tensor import Tensor

PyTree = Any
Context = Any
IsLeaf = Callable[[Any], bool] | None
FlattenFunc = Callable[[Any], tuple[Iterable[Any], Context]]
UnflattenFunc = Callable[[list[Any], Context], Any]

PLAIN_TYPES = (type(None), bool, int, float, str, dtypes.dtype, devices.device)
"""Immutable values that `flatten` keeps in the spec."""
MAX_DEPTH = 64


class UnsupportedError(TypeError):
    """A tree holds something that is neither a tensor, a plain value nor a container."""


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, parent: Any) -> Any:
        return parent[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, parent: Any) -> Any:
        return parent[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, parent: Any) -> Any:
        return getattr(parent, self.name)


KeyEntry = SequenceKey | MappingKey | GetAttrKey
KeyPath = tuple[KeyEntry, ...]


class NodeDef(NamedTuple):
    """How to open and close one class of container. Without `flatten_with_keys_fn`, children go by position."""

    type: builtins.type
    flatten_fn: FlattenFunc
    unflatten_fn: UnflattenFunc
    flatten_with_keys_fn: FlattenFunc | None = None

    def key_entries(self, node: Any, count: int) -> list[KeyEntry]:
        if self.flatten_with_keys_fn is None:
            return [SequenceKey(at) for at in range(count)]
        return [key for key, _ in self.flatten_with_keys_fn(node)[0]]


def dict_flatten(node: MutableMapping[Any, Any]) -> tuple[list[Any], Context]:
    return list(node.values()), list(node)


def dict_flatten_with_keys(node: MutableMapping[Any, Any]) -> tuple[list[Any], Context]:
    return [(MappingKey(key), value) for key, value in node.items()], list(node)


def dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


def _mapping_def(kind: type) -> NodeDef:
    def unflatten(values: list[Any], keys: Context) -> Any:
        entries = dict_unflatten(values, keys)
        # A mapping that is also a dataclass, like a transformers output, takes its entries as keywords.
        return kind(**entries) if dataclasses.is_dataclass(kind) else kind(entries)

    return NodeDef(kind, dict_flatten, unflatten, dict_flatten_with_keys)


def _sequence_def(kind: type) -> NodeDef:
    make = getattr(kind, "_make", kind)
    return NodeDef(kind, lambda node: (list(node), None), lambda items, _: make(items))


def _dataclass_def(kind: type) -> NodeDef:
    names = [field.name for field in dataclasses.fields(kind)]

    def unflatten(values: list[Any], _: Context) -> Any:
        node: Any = object.__new__(kind)  # `__post_init__` has already seen these values.
        for name, value in zip(names, values, strict=True):
            object.__setattr__(node, name, value)
        return node

    return NodeDef(
        kind,
        lambda node: ([getattr(node, name) for name in names], None),
        unflatten,
        lambda node: ([(GetAttrKey(name), getattr(node, name)) for name in names], None),
    )


SUPPORTED_NODES: dict[type, NodeDef] = {
    tuple: _sequence_def(tuple),
    list: _sequence_def(list),
    deque: NodeDef(deque, lambda node: (list(node), node.maxlen), deque),
    dict: NodeDef(dict, dict_flatten, dict_unflatten, dict_flatten_with_keys),
    OrderedDict: _mapping_def(OrderedDict),
    defaultdict: NodeDef(
        defaultdict,
        lambda node: (list(node.values()), [node.default_factory, list(node)]),
        lambda values, context: defaultdict(context[0], dict_unflatten(values, context[1])),
        dict_flatten_with_keys,
    ),
}


def register_pytree_node(
    cls: type,
    flatten_fn: FlattenFunc,
    unflatten_fn: UnflattenFunc,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Context], Any] | None = None,
    from_dumpable_context: Callable[[Any], Context] | None = None,
    flatten_with_keys_fn: FlattenFunc | None = None,
) -> None:
    """Make `cls` a container for `compile`, `export`, `func` and the `tree_*` functions.

    `flatten_fn(node)` returns the children and a context, and `unflatten_fn(children, context)` undoes it. Saved
    programs hold no user's class, so the three arguments for serializing one have nothing to do.
    """
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as pytree node.")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


def register_dataclass(cls: type, *, serialized_type_name: str | None = None) -> None:
    """Make a dataclass a container whose children are its fields."""
    if not dataclasses.is_dataclass(cls):
        raise TypeError(f"register_dataclass: {cls} is not a dataclass.")
    SUPPORTED_NODES[cls] = _dataclass_def(cls)


def registered_def(kind: type) -> NodeDef | None:
    """How the `tree_*` functions open an object of this class, or None for a leaf."""
    found = SUPPORTED_NODES.get(kind)
    if found is None and issubclass(kind, tuple) and hasattr(kind, "_make"):
        return _sequence_def(kind)
    return found


def container_def(kind: type) -> NodeDef | None:
    """How `flatten` opens an object of this class, or None if it is no container."""
    if (found := SUPPORTED_NODES.get(kind)) is not None:
        return found
    if issubclass(kind, tuple | list):
        return _sequence_def(kind)
    if issubclass(kind, MutableMapping):
        return _mapping_def(kind)
    return _dataclass_def(kind) if dataclasses.is_dataclass(kind) else None


@dataclasses.dataclass(frozen=True, slots=True)
class TreeSpec:
    """A tree without its leaves.

    A leaf's `type` is None. In a spec from `flatten`, a plain value is a node with no children, whose `context` is the
    value and its text (which tells 0.0 from -0.0), and `keys` has the key, field name or position of each child.
    """

    type: Any = None
    context: Context = dataclasses.field(default=None, hash=False)
    children_specs: tuple[TreeSpec, ...] = ()
    keys: tuple[Any, ...] = dataclasses.field(default=(), compare=False, repr=False)

    @property
    def num_leaves(self) -> int:
        return 1 if self.type is None else sum(child.num_leaves for child in self.children_specs)

    @property
    def num_nodes(self) -> int:
        return 1 + sum(child.num_nodes for child in self.children_specs)

    @property
    def num_children(self) -> int:
        return len(self.children_specs)

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def is_leaf(self) -> bool:
        return self.type is None

    def is_plain(self) -> bool:
        return self.type in PLAIN_TYPES

    @property
    def value(self) -> Any:
        """The plain value that this stands for."""
        return self.context[0]

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"tree_unflatten: the tree has {self.num_leaves} leaves, but got {len(leaves)}.")
        return rebuild(self, iter(leaves))

    def flatten_up_to(self, tree: PyTree) -> list[Any]:
        """The parts of `tree` that lie where this has leaves."""
        if self.type is None:
            return [tree]
        if type(tree) is not self.type:
            raise ValueError(f"the trees differ: expected {self.type}, but got {type(tree)}.")
        if self.type is dict and set(tree) == set(self.context):
            tree = {key: tree[key] for key in self.context}
        definition = container_def(self.type)
        children, context = ([], (tree, repr(tree))) if definition is None else definition.flatten_fn(tree)
        children = list(children)
        if context != self.context:
            raise ValueError(f"the trees differ: expected {self.context}, but got {context}.")
        if len(children) != self.num_children:
            raise ValueError(f"the trees differ: expected {self.num_children} items, but got {len(children)}.")
        return [leaf for spec, x in zip(self.children_specs, children, strict=True) for leaf in spec.flatten_up_to(x)]


LEAF = TreeSpec()


def rebuild(spec: TreeSpec, leaves: Iterator[Any]) -> PyTree:
    """The tree that `spec` describes, with as many of `leaves` as it needs."""
    kind = spec.type
    if kind is None:
        return next(leaves)
    if (definition := container_def(kind) if kind not in PLAIN_TYPES else None) is None:
        return spec.value
    return definition.unflatten_fn([rebuild(child, leaves) for child in spec.children_specs], spec.context)


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _describe(tree, leaves, is_leaf)


def _describe(node: PyTree, leaves: list[Any], is_leaf: IsLeaf) -> TreeSpec:
    if (definition := registered_def(type(node))) is None or (is_leaf and is_leaf(node)):
        leaves.append(node)
        return LEAF
    children, context = definition.flatten_fn(node)
    return TreeSpec(type(node), context, tuple([_describe(child, leaves, is_leaf) for child in children]))


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return rebuild(spec, iter(list(map(func, leaves, *map(spec.flatten_up_to, rests)))))


def tree_leaves_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    if (definition := registered_def(type(tree))) is None or (is_leaf and is_leaf(tree)):
        return [((), tree)]
    children = list(definition.flatten_fn(tree)[0])
    keys = map(GetAttrKey, tree._fields) if hasattr(tree, "_fields") else definition.key_entries(tree, len(children))
    return [
        ((key, *path), leaf)
        for key, child in zip(keys, children, strict=True)
        for path, leaf in tree_leaves_with_path(child, is_leaf)
    ]


def broadcast_prefix(prefix: PyTree, tree: PyTree) -> list[Any]:
    """One value of `prefix` for each leaf of `tree`, where a leaf of `prefix` stands for a whole branch.

    This is how `vmap` reads `in_dims`. Tuples and lists match each other, and mappings match by key. A leaf of `tree`
    gets whatever lies in its place, even a container.
    """
    if (prefix_def := registered_def(type(prefix))) is None:
        return [prefix] * len(tree_leaves(tree))
    if (tree_def := registered_def(type(tree))) is None:
        return [prefix]
    branches, parts = list(tree_def.flatten_fn(tree)[0]), list(prefix_def.flatten_fn(prefix)[0])
    if len(parts) != len(branches):
        raise ValueError(f"a {type(tree).__name__} of {len(branches)} items has a counterpart of another length.")
    if isinstance(prefix, dict) and isinstance(tree, dict):
        if prefix.keys() != tree.keys():
            raise ValueError(f"a dict with the keys {list(tree)} has a counterpart with the keys {list(prefix)}.")
        parts = [prefix[key] for key in tree]
    return [value for part, branch in zip(parts, branches, strict=True) for value in broadcast_prefix(part, branch)]


def tree_map_broadcast(func: Callable[..., Any], tree: PyTree, *prefixes: PyTree) -> PyTree:
    """`tree_map`, where the further trees are read by `broadcast_prefix`."""
    leaves, spec = tree_flatten(tree)
    return rebuild(spec, iter(list(map(func, leaves, *(broadcast_prefix(prefix, tree) for prefix in prefixes)))))


def flatten(x: Any, tensors: list[Tensor], depth: int = 0) -> TreeSpec:
    """Describe `x`, with its plain values, and append its tensors to `tensors`."""
    if isinstance(x, Tensor):
        tensors.append(x)
        return LEAF
    kind = type(x)
    if kind in PLAIN_TYPES:
        return TreeSpec(kind, (x, repr(x)))
    if depth > MAX_DEPTH:
        raise UnsupportedError(f"containers are nested more than {MAX_DEPTH} deep.")
    if (definition := container_def(kind)) is None:
        raise UnsupportedError(
            f"a {kind.__name__} is not supported: only tensors, numbers, strings, and tuples, lists, dicts, "
            "dataclasses and registered pytree nodes of them."
        )
    children, context = definition.flatten_fn(x)
    specs = tuple([flatten(child, tensors, depth + 1) for child in children])
    if isinstance(x, MutableMapping) and len(x) == len(specs):
        keys = tuple(x)
        flatten(keys, [], depth + 1)  # Keys must be plain too.
    else:
        keys = tuple(_bare(key) for key in definition.key_entries(x, len(specs)))
    return TreeSpec(kind, context, specs, keys)


def _bare(key: KeyEntry) -> Any:
    return key.idx if isinstance(key, SequenceKey) else key.key if isinstance(key, MappingKey) else key.name


def container_spec(kind: type, children: Sequence[TreeSpec], keys: Sequence[Any] | None = None) -> TreeSpec:
    """What `flatten` gives for a tuple, list or named tuple of `children`, or for a dict of them under `keys`."""
    if keys is None:
        return TreeSpec(kind, None, tuple(children), tuple(range(len(children))))
    return TreeSpec(kind, list(keys), tuple(children), tuple(keys))


def tensor_paths(spec: TreeSpec, path: str) -> Iterator[str]:
    """A name for each tensor of a spec from `flatten`, such as `batch_mask`."""
    if spec.is_leaf():
        yield path
    for key, child in zip(spec.keys, spec.children_specs, strict=True):
        yield from tensor_paths(child, f"{path}_{key}" if path else str(key))


def tensors_in(x: Any) -> list[Tensor]:
    """The tensors in any containers. Other objects are passed over."""
    if isinstance(x, Tensor):
        return [x]
    if (definition := container_def(type(x))) is None:
        return []
    return [tensor for child in definition.flatten_fn(x)[0] for tensor in tensors_in(child)]


def map_tensors(change: Callable[[Tensor], Any], x: Any) -> Any:
    """A copy of the containers in `x`, with each tensor changed. Other objects are kept as they are."""
    if isinstance(x, Tensor):
        return change(x)
    if (definition := container_def(type(x))) is None:
        return x
    # Mappings and dataclasses are copied and refilled, to keep attributes such as a state dict's `_metadata`.
    if isinstance(x, MutableMapping):
        twin = copy.copy(x)
        for key, item in x.items():
            twin[key] = map_tensors(change, item)
        return twin
    if dataclasses.is_dataclass(x) and type(x) not in SUPPORTED_NODES:
        instance = copy.copy(x)
        for field in dataclasses.fields(x):
            object.__setattr__(instance, field.name, map_tensors(change, getattr(x, field.name)))
        return instance
    children, context = definition.flatten_fn(x)
    return definition.unflatten_fn([map_tensors(change, child) for child in children], context)
