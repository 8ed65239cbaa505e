"""Running a graph node by node, so that a subclass can watch or change each step."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from evenflame.fx._symbolic_trace import Tracer
from evenflame.fx.graph import Graph
from evenflame.fx.graph_module import GraphModule
from evenflame.fx.immutable_collections import immutable_dict, immutable_list
from evenflame.fx.node import Node, map_arg
from evenflame.nn.modules.module import Module

__all__ = ["Interpreter", "Transformer"]

_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]


def _plain(x: Any) -> Any:
    """With ordinary lists and dicts in place of those of a node, since the callee may change them."""
    if type(x) is tuple:
        return tuple(map(_plain, x))
    if type(x) is immutable_list:
        return list(map(_plain, x))
    return {key: _plain(item) for key, item in x.items()} if type(x) is immutable_dict else x


class Interpreter:
    """Runs a graph. Override `run_node`, or the method for one kind of node, such as `call_function`.

    Args:
        module: holds the members that the graph names.
        garbage_collect_values: drop each value after its last use. Otherwise `env` keeps them all.
        graph: what to run, if not `module.graph`.

    Example:
        >>> class Halved(ef.fx.Interpreter):
        ...     def call_method(self, target, args, kwargs):
        ...         return super().call_method(target, args, kwargs) / 2
        >>> Halved(ef.fx.symbolic_trace(lambda x: x.neg())).run(ef.ones(1))
        tensor([-0.5000])
    """

    def __init__(self, module: Module, garbage_collect_values: bool = True, graph: Graph | None = None) -> None:
        self.module, self.garbage_collect_values = module, garbage_collect_values
        self.graph: Graph = module.graph if graph is None else graph
        self.submodules = dict(module.named_modules())
        self.env: dict[Node, Any] = {}
        self.args_iter: Iterator[Any] = iter(())

    def run(self, *args: Any, initial_env: dict[Node, Any] | None = None, enable_io_processing: bool = True) -> Any:
        """Return the result for positional arguments. Nodes in `initial_env` have those values, and do not run."""
        self.env, self.args_iter = {} if initial_env is None else initial_env, iter(args)
        last_users = {source: node for node in self.graph.nodes for source in node.all_input_nodes}
        for node in self.graph.nodes:
            if node not in self.env:
                try:
                    self.env[node] = self.run_node(node)
                except Exception as error:
                    error.add_note(f"While executing {node.format_node()}")
                    raise
            if node.op == "output":
                return self.env[node]
            for source in node.all_input_nodes if self.garbage_collect_values else ():
                if last_users.get(source) is node:
                    del self.env[source]
        return None

    def run_node(self, n: Node) -> Any:
        """Return a node's value, from the method that is named after its kind."""
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def placeholder(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Return the next of the arguments that `run` was given, or the default."""
        if target.startswith("*"):
            return {} if target.startswith("**") else tuple(self.args_iter)
        for value in itertools.chain(self.args_iter, args):
            return value
        raise RuntimeError(f"run: no argument was given for {target}.")

    def get_attr(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Return the module's attribute."""
        return self.fetch_attr(target)

    def call_function(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Call the function."""
        return target(*args, **kwargs)

    def call_method(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Call the method of `args[0]`."""
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Call the submodule."""
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Return the graph's result."""
        return args[0]

    def fetch_attr(self, target: str) -> Any:
        """Return the module's member at a dotted name."""
        return functools.reduce(getattr, target.split("."), self.module)

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[_Args, _Kwargs]:
        """Return a node's arguments, with values in place of nodes."""
        return self.map_nodes_to_values(n.args, n), self.map_nodes_to_values(n.kwargs, n)

    def map_nodes_to_values(self, args: Any, n: Node) -> Any:
        """Return part of node `n`'s arguments, with values in place of nodes."""

        def value_of(source: Node) -> Any:
            if source not in self.env:
                raise RuntimeError(f"node {n} uses {source}, which has no value yet. Graph.lint() may tell why.")
            return self.env[source]

        return _plain(map_arg(args, value_of))


class Transformer(Interpreter):
    """An interpreter whose values are proxies, so that what its methods do is recorded in a new graph.

    Example:
        >>> class ReluToTanh(ef.fx.Transformer):
        ...     def call_function(self, target, args, kwargs):
        ...         return super().call_function(ef.tanh if target is ef.relu else target, args, kwargs)
        >>> ReluToTanh(ef.fx.symbolic_trace(lambda x: ef.relu(x))).transform()(ef.tensor(-20.0))
        tensor(-1.)
    """

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.new_graph, self.tracer = Graph(), Tracer()
        self.tracer.graph, self.tracer.root = self.new_graph, module

    def placeholder(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Record an argument."""
        return self.tracer.create_proxy("placeholder", target, args, kwargs)

    def get_attr(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Record the reading of an attribute."""
        return self.tracer.create_proxy("get_attr", target, args, kwargs)

    def call_function(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Record a call of the function."""
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def call_module(self, target: Any, args: _Args, kwargs: _Kwargs) -> Any:
        """Record a call of the submodule."""
        return self.tracer.create_proxy("call_module", target, args, kwargs)

    def transform(self) -> GraphModule:
        """Return the module of the new graph."""
        self.new_graph.output(self.tracer.create_arg(self.run()))
        return GraphModule(self.module, self.new_graph)
