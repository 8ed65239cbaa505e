"""A program as a list of nodes, each of which uses only earlier ones."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

from evenflame.autograd._tables import text_table
from evenflame.fx._names import Namespace, name_for_target, qualified_name
from evenflame.fx._source import PythonCode, python_code
from evenflame.fx.node import KINDS, Node, Target, map_aggregate, map_arg

if TYPE_CHECKING:
    from evenflame.fx.graph_module import GraphModule

__all__ = ["Graph", "PythonCode"]

PICKLE_VERSION = 1


class _Nodes:
    """A graph's nodes in order. Nodes may be added and erased during a loop over them."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __len__(self) -> int:
        return self._graph._count

    def _walk(self, link: str) -> Iterator[Node]:
        node = root = self._graph._root
        while (node := getattr(node, link)) is not root:
            if not node._erased:
                yield node

    def __iter__(self) -> Iterator[Node]:
        return self._walk("_next")

    def __reversed__(self) -> Iterator[Node]:
        return self._walk("_prev")


class _Position:
    """Stands for a node in a pickle, which would otherwise recurse along the whole graph. Pickles name this class."""

    def __init__(self, index: int) -> None:
        self.index = index


class Graph:
    """The calls that a `forward` makes. `GraphModule` turns them back into Python.

    Example:
        >>> graph = ef.fx.Graph()
        >>> result = graph.output(graph.call_function(ef.relu, (graph.placeholder("x"),)))
        >>> ef.fx.GraphModule(ef.nn.Module(), graph)(ef.tensor([-1.0, 2.0]))
        tensor([0., 2.])
    """

    def __init__(
        self, owning_module: GraphModule | None = None, tracer_cls: type | None = None, tracer_extras: Any = None
    ) -> None:
        self.owning_module, self._tracer_cls, self._tracer_extras = owning_module, tracer_cls, tracer_extras
        self._root = Node(self, "", "root", "", (), {})
        self._count = 0
        self._namespace = Namespace()
        self._insert: Callable[[Node], None] = self._root.prepend

    @property
    def nodes(self) -> _Nodes:
        return _Nodes(self)

    def find_nodes(self, *, op: str, target: Target | None = None, sort: bool = True) -> list[Node]:
        """Return the nodes of one kind, and if given of one target, in order."""
        return [node for node in self.nodes if node.op == op and target in (None, node.target)]

    def output_node(self) -> Node:
        """Return the last node, which holds the graph's result."""
        if (last := self._root.prev).op != "output":
            raise RuntimeError("the graph does not end in an output node.")
        return last

    def create_node(
        self,
        op: str,
        target: Target,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        """Add a node at the point of insertion, which is the end unless `inserting_before` or `_after` moved it."""
        if op not in KINDS:
            raise ValueError(f"create_node: op must be one of {', '.join(KINDS)}, but got {op!r}.")
        if not (callable(target) if op == "call_function" else isinstance(target, str)):
            raise ValueError(f"create_node: {target!r} cannot be the target of a {op} node.")
        fresh = self._namespace.fresh(name or name_for_target(target))
        node = Node(self, fresh, op, target, args or (), kwargs or {}, type_expr)
        self._insert(node)
        self._count += 1
        return node

    def placeholder(self, name: str, type_expr: Any = None, default_value: Any = inspect.Parameter.empty) -> Node:
        """Add an argument of the function."""
        default = () if default_value is inspect.Parameter.empty else (default_value,)
        return self.create_node("placeholder", name, default, type_expr=type_expr)

    def get_attr(self, qualified_name: str, type_expr: Any = None) -> Node:
        """Add the reading of a parameter or other attribute, by its dotted name."""
        return self.create_node("get_attr", qualified_name, type_expr=type_expr)

    def call_module(self, module_name: str, args: Any = None, kwargs: Any = None, type_expr: Any = None) -> Node:
        """Add a call of a submodule, by its dotted name."""
        return self.create_node("call_module", module_name, args, kwargs, type_expr=type_expr)

    def call_method(self, method_name: str, args: Any = None, kwargs: Any = None, type_expr: Any = None) -> Node:
        """Add a call of a method of `args[0]`."""
        return self.create_node("call_method", method_name, args, kwargs, type_expr=type_expr)

    def call_function(
        self,
        the_function: Callable[..., Any],
        args: Any = None,
        kwargs: Any = None,
        type_expr: Any = None,
        name: str | None = None,
    ) -> Node:
        """Add a call of a function."""
        return self.create_node("call_function", the_function, args, kwargs, name, type_expr)

    def output(self, result: Any, type_expr: Any = None) -> Node:
        """Add the function's `return`."""
        return self.create_node("output", "output", (result,), type_expr=type_expr)

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Any] = lambda x: x) -> Node:
        """Add a copy of a node. `arg_transform` gives this graph's counterpart of each node that it takes."""
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        twin = self.create_node(node.op, node.target, args, kwargs, node.name, node.type)
        twin.meta = copy.copy(node.meta)
        return twin

    def graph_copy(self, g: Graph, val_map: dict[Node, Any], return_output_node: bool = False) -> Any:
        """Add copies of the nodes of `g` that `val_map` lacks, note them there, and return what `g` returns."""
        for node in g.nodes:
            if node.op == "output":
                result = map_arg(node.args[0], val_map.__getitem__)
                return (result, node) if return_output_node else result
            if node not in val_map:
                val_map[node] = self.node_copy(node, val_map.__getitem__)
        return None

    def erase_node(self, to_erase: Node) -> None:
        """Remove a node that nothing uses."""
        if to_erase.users:
            raise RuntimeError(f"cannot erase node {to_erase}, which is still used by {list(to_erase.users)}.")
        if to_erase.graph is not self:
            raise RuntimeError(f"cannot erase node {to_erase}, which belongs to another graph.")
        if not to_erase._erased:
            to_erase._unlink()
            to_erase._erased = True
            to_erase._take(*map_arg((to_erase.args, to_erase.kwargs), lambda x: None))
            self._count -= 1

    def _inserting(self, insert: Callable[[Node], None], beside: Node) -> AbstractContextManager[Any]:
        if beside.graph is not self:
            raise RuntimeError(f"cannot insert beside node {beside}, which belongs to another graph.")
        block = ExitStack()
        block.callback(setattr, self, "_insert", self._insert)
        self._insert = insert
        return block

    def inserting_before(self, n: Node | None = None) -> AbstractContextManager[Any]:
        """Put new nodes before `n`, or first of all: inside a `with` block, or without one from now on."""
        return self.inserting_after(self._root) if n is None else self._inserting(n.prepend, n)

    def inserting_after(self, n: Node | None = None) -> AbstractContextManager[Any]:
        """Put each new node right after `n`, or last of all: inside a `with` block, or without one from now on."""
        return self.inserting_before(self._root) if n is None else self._inserting(n.append, n)

    def eliminate_dead_code(self, is_impure_node: Callable[[Node], bool] | None = None) -> bool:
        """Erase the nodes that have neither users nor side effects, and return whether there were any."""
        self.lint()
        before = self._count
        for node in reversed(self.nodes):
            if not node.users and not (is_impure_node or Node.is_impure)(node):
                self.erase_node(node)
        return self._count < before

    def lint(self) -> None:
        """Raise unless nodes come after those that they use, have distinct names, and name members that exist."""
        seen: dict[str, Node] = {}
        for node in self.nodes:
            for source in node.all_input_nodes:
                if source.graph is not self:
                    raise RuntimeError(f"node {node} uses {source}, which does not belong to this graph.")
                if seen.get(source.name) is not source:
                    raise RuntimeError(f"node {node} uses {source} before it has been defined.")
            if seen.setdefault(node.name, node) is not node:
                raise RuntimeError(f"two nodes are named {node.name}.")
            if self.owning_module is not None and node.op in ("get_attr", "call_module"):
                try:
                    functools.reduce(getattr, node.target.split("."), self.owning_module)
                except AttributeError:
                    raise RuntimeError(f"node {node} refers to {node.target}, which the module lacks.") from None

    def python_code(self, root_module: str, *, verbose: bool = False) -> PythonCode:
        """Return the source of a `forward` whose first parameter is `root_module`, with its global names."""
        return python_code(list(self.nodes), root_module)

    def print_tabular(self) -> None:
        """Print a row for each node."""
        rows = [
            [
                x.op,
                x.name,
                x.target if isinstance(x.target, str) else qualified_name(x.target),
                str(x.args),
                str(x.kwargs),
            ]
            for x in self.nodes
        ]
        print(text_table(["opcode", "name", "target", "args", "kwargs"], rows))

    def __str__(self) -> str:
        return "\n    ".join(["graph():", *(node.format_node() for node in self.nodes)])

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Graph:
        twin, copies = Graph(tracer_cls=self._tracer_cls), dict[Node, Node]()
        for node in self.nodes:
            copies[node] = twin.node_copy(node, copies.__getitem__)
        if memo is not None:
            memo.update({id(node): copied for node, copied in copies.items()})
        return twin

    def __getstate__(self) -> tuple[int, list[Any]]:
        """Notes and annotations are left out, since they may hold anything."""
        positions = {node: _Position(index) for index, node in enumerate(self.nodes)}
        return PICKLE_VERSION, [
            (x.op, x.target, *map_arg((x.args, x.kwargs), positions.get), x.name) for x in positions
        ]

    def __setstate__(self, state: tuple[int, list[Any]]) -> None:
        if state[0] > PICKLE_VERSION:
            raise RuntimeError(
                f"this graph was pickled in format {state[0]}, by a newer evenflame. Upgrade to read it."
            )
        Graph.__init__(self)
        nodes: list[Node] = []
        for op, target, args, kwargs, name in state[1]:
            args, kwargs = map_aggregate((args, kwargs), lambda x: nodes[x.index] if type(x) is _Position else x)
            nodes.append(self.create_node(op, target, args, kwargs, name))
