"""One step of a graph."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from evenflame._core.operators import ops
from evenflame.fx._names import qualified_name
from evenflame.fx.immutable_collections import immutable_dict, immutable_list

if TYPE_CHECKING:
    from evenflame.fx.graph import Graph

__all__ = ["Argument", "Node", "Target", "has_side_effect", "map_aggregate", "map_arg"]

Target = Callable[..., Any] | str
Argument = Any
_Function = TypeVar("_Function", bound=Callable[..., Any])

KINDS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")
_side_effectful_functions: set[Any] = {operator.setitem, ops._assert, ops._assert_async}
_get_qualified_name = qualified_name

_DRAW = frozenset(
    """
    alpha_dropout bernoulli binomial dropout dropout1d dropout2d dropout3d feature_alpha_dropout gumbel_softmax
    multinomial normal poisson rand rand_like randint randint_like randn randn_like randperm rrelu
    """.split()  # noqa: SIM905
)


def has_side_effect(fn: _Function) -> _Function:
    """Keep the calls of `fn` in `Graph.eliminate_dead_code`, although nothing uses their results."""
    _side_effectful_functions.add(fn)
    return fn


def map_aggregate(a: Any, fn: Callable[[Any], Any]) -> Any:
    """Return `a` with `fn` applied to all that its tuples, lists, dicts and slices hold."""
    if isinstance(a, tuple):
        items = [map_aggregate(x, fn) for x in a]
        return type(a)._make(items) if hasattr(a, "_fields") else tuple(items)  # type: ignore[attr-defined]
    if isinstance(a, list):
        return immutable_list([map_aggregate(x, fn) for x in a])
    if isinstance(a, dict):
        return immutable_dict({key: map_aggregate(x, fn) for key, x in a.items()})
    if isinstance(a, slice):
        return slice(*map_aggregate((a.start, a.stop, a.step), fn))
    return fn(a)


def map_arg(a: Any, fn: Callable[[Node], Any]) -> Any:
    """Return `a` with `fn` applied to every node in it."""
    return map_aggregate(a, lambda x: fn(x) if isinstance(x, Node) else x)


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


class Node:
    """A value in a graph, and how it is made. Make one with a method of `Graph`.

    Attributes:
        op: "placeholder", "get_attr", "call_function", "call_method", "call_module" or "output".
        target: the function, or the name of the argument, attribute, method or submodule.
        users: the nodes that take this one, as the keys of a dict.
        meta: notes that passes leave, such as shapes.
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        op: str,
        target: Target,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        return_type: Any = None,
    ) -> None:
        self.graph, self.name, self.op, self.type = graph, name, op, return_type
        self.target: Any = target
        self.users: dict[Node, None] = {}
        self.meta: dict[str, Any] = {}
        self._input_nodes: dict[Node, None] = {}
        self._prev = self._next = self
        self._erased = False
        self._take(args, kwargs)

    def _take(self, args: Any, kwargs: Any) -> None:
        before, inputs = self._input_nodes, dict[Node, None]()
        self._args, self._kwargs = map_arg((tuple(args), kwargs), lambda x: inputs.setdefault(x) or x)
        for old in before.keys() - inputs.keys():
            del old.users[self]
        for new in inputs:
            new.users.setdefault(self)
        self._input_nodes = inputs

    @property
    def args(self) -> tuple[Any, ...]:
        return self._args

    @args.setter
    def args(self, new: tuple[Any, ...]) -> None:
        self._take(new, self._kwargs)

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._kwargs

    @kwargs.setter
    def kwargs(self, new: dict[str, Any]) -> None:
        self._take(self._args, new)

    @property
    def all_input_nodes(self) -> list[Node]:
        return list(self._input_nodes)

    @property
    def next(self) -> Node:
        return self._next

    @property
    def prev(self) -> Node:
        return self._prev

    @property
    def stack_trace(self) -> str | None:
        return self.meta.get("stack_trace")

    @stack_trace.setter
    def stack_trace(self, trace: str | None) -> None:
        self.meta["stack_trace"] = trace

    def _unlink(self) -> None:
        """The node keeps its own links, so a loop that is standing on it can go on."""
        self._prev._next, self._next._prev = self._next, self._prev

    def prepend(self, x: Node) -> None:
        """Move `x` to just before this node."""
        if x.graph is not self.graph:
            raise RuntimeError(f"prepend: {x} belongs to another graph than {self}.")
        if x is not self:
            x._unlink()
            x._prev, x._next = self._prev, self
            self._prev._next = self._prev = x

    def append(self, x: Node) -> None:
        """Move `x` to just after this node."""
        self._next.prepend(x)

    def update_arg(self, idx: int, arg: Any) -> None:
        """Replace one positional argument."""
        args = list(self.args)
        args[idx] = arg
        self.args = tuple(args)

    def insert_arg(self, idx: int, arg: Any) -> None:
        """Add a positional argument before position `idx`."""
        self.args = (*self.args[:idx], arg, *self.args[idx:])

    def update_kwarg(self, key: str, arg: Any) -> None:
        """Set one keyword argument."""
        self.kwargs = {**self.kwargs, key: arg}

    def replace_input_with(self, old_input: Node, new_input: Any) -> None:
        """Take `new_input` wherever this node took `old_input`."""
        self._take(*map_arg((self.args, self.kwargs), lambda x: new_input if x is old_input else x))

    def replace_all_uses_with(
        self, replace_with: Any, delete_user_cb: Callable[[Node], bool] | None = None, *, propagate_meta: bool = False
    ) -> list[Node]:
        """Make every user, or those that `delete_user_cb` accepts, take another node. Return those users."""
        if propagate_meta:
            replace_with.meta.update(self.meta)
        changed = [user for user in self.users if delete_user_cb is None or delete_user_cb(user)]
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def is_impure(self, impure_random: bool = True) -> bool:
        """Return whether the node must stay although nothing uses it. Writes in place count, unlike in PyTorch."""
        if self.op == "call_module":
            owner = self.graph.owning_module
            if owner is None:
                raise RuntimeError(f"is_impure: {self} calls a submodule, but its graph belongs to no GraphModule.")
            module = owner.get_submodule(self.target)
            return bool(getattr(module, "_is_impure", False))
        if self.op not in ("call_function", "call_method"):
            return self.op != "get_attr"
        name = self.target if self.op == "call_method" else getattr(self.target, "__name__", "")
        is_ours = self.op == "call_method" or hasattr(self.target, "definition")
        writes = (name.endswith("_") and not name.endswith("__")) or self.kwargs.get("out") is not None
        return self.target in _side_effectful_functions or (is_ours and (writes or (impure_random and name in _DRAW)))

    def format_node(self) -> str:
        """Return the node as a line of `print(graph)`."""
        args, kwargs = map_arg((self.args, self.kwargs), lambda x: _Text(f"%{x.name}"))
        if self.op == "output":
            return f"return {self.args[0] if self.args else None!r}"
        target = self.target if isinstance(self.target, str) else qualified_name(self.target)
        line = f"%{self.name} : [num_users={len(self.users)}] = {self.op}[target={target}]"
        if self.op in ("placeholder", "get_attr"):
            return line + (f"(default={args[0]!r})" if args else "")
        return f"{line}(args = {args!r}, kwargs = {{{', '.join(f'{key}: {x!r}' for key, x in kwargs.items())}}})"

    def __repr__(self) -> str:
        return self.name
