"""Stand-ins for values, which add a node to a graph for everything that is done to them."""

from __future__ import annotations

import dataclasses
import dis
import enum
import operator
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from evenflame._core import devices, dtypes
from evenflame._core.operator_object import OperatorProperty
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.fx._source import BINARY, COMPARISONS, UNARY
from evenflame.fx.graph import Graph
from evenflame.fx.node import Node, Target, map_aggregate

__all__ = ["Attribute", "GraphAppendingTracer", "Proxy", "TraceError", "TracerBase"]

_CONSTANTS = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, enum.Enum),
    *(dtypes.dtype, devices.device, devices.layout, devices.memory_format),
)


class TraceError(ValueError):
    """The program asked a stand-in for something that only a real value knows."""


class TracerBase:
    """Turns calls on proxies into nodes of `graph`."""

    graph: Graph
    record_stack_traces = False
    traced_func_name = "forward"

    def create_node(
        self,
        kind: str,
        target: Target,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        """Add a node whose arguments are already nodes and constants."""
        return self.graph.create_node(kind, target, args, kwargs, name, type_expr)

    def proxy(self, node: Node) -> Proxy:
        """Return the stand-in for a node. Override it to use a subclass of `Proxy`."""
        return Proxy(node, self)

    def create_proxy(
        self,
        kind: str,
        target: Target,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        name: str | None = None,
        type_expr: Any = None,
        proxy_factory_fn: Callable[[Node], Proxy] | None = None,
    ) -> Proxy:
        """Add a node for a call whose arguments are proxies and Python values, and return its stand-in."""
        node = self.create_node(kind, target, self.create_arg(args), self.create_arg(kwargs), name, type_expr)
        if self.record_stack_traces:
            frames = [
                x for x in traceback.extract_stack() if not x.filename.startswith(sys.modules["evenflame"].__path__[0])
            ]
            node.stack_trace = "".join(traceback.format_list(frames))
        return (proxy_factory_fn or self.proxy)(node)

    def create_arg(self, a: Any) -> Any:
        """Return a value as a node's argument. Override it to let further types through."""
        if isinstance(a, Proxy):
            return a.node
        if hasattr(type(a), "__fx_create_arg__"):
            return a.__fx_create_arg__(self)
        if dataclasses.is_dataclass(a) and not isinstance(a, type):
            fields = {x.name: self.create_arg(getattr(a, x.name)) for x in dataclasses.fields(a) if x.init}
            return self.create_node("call_function", type(a), (), fields)
        if isinstance(a, tuple) and hasattr(a, "_fields"):
            return self.create_node("call_function", type(a), self.create_arg(tuple(a)), {})
        if isinstance(a, (tuple, list)):
            items = [self.create_arg(x) for x in a]
            return items if isinstance(a, list) else tuple(items)
        if isinstance(a, dict):
            if any(_proxies_in(key) for key in a):
                raise TraceError("a traced value cannot be the key of a dict.")
            return {key: self.create_arg(x) for key, x in a.items()}
        if isinstance(a, slice):
            return slice(*self.create_arg((a.start, a.stop, a.step)))
        if isinstance(a, (*_CONSTANTS, range, Node)):
            return a
        raise NotImplementedError(f"symbolic tracing cannot record an argument of type {type(a).__name__}.")

    def to_bool(self, obj: Proxy) -> bool:
        """Raise: which way a branch goes is not known while tracing."""
        raise TraceError("symbolically traced variables cannot be used as inputs to control flow.")

    def iter(self, obj: Proxy) -> Iterator[Any]:
        """Raise: how many items there are is not known while tracing."""
        raise TraceError("a Proxy cannot be iterated, as a loop or *args would. Index it, or fx.wrap the function.")

    def keys(self, obj: Proxy) -> Any:
        """Record `obj.keys()`."""
        return Attribute(obj, "keys")()


class GraphAppendingTracer(TracerBase):
    """Adds the calls on its proxies to an existing graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


def _proxies_in(arguments: Any) -> list[Proxy]:
    found: list[Proxy] = []
    map_aggregate(arguments, lambda x: isinstance(x, Proxy) and found.append(x))  # type: ignore[func-returns-value]
    return found


def tracer_among(arguments: Any) -> TracerBase | None:
    proxies = _proxies_in(arguments)
    if any(x.tracer.graph is not proxies[0].tracer.graph for x in proxies):
        raise RuntimeError("one call was given proxies of two different graphs.")
    return proxies[0].tracer if proxies else None


def record_operator(tracer: TracerBase, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a call that `__torch_function__` was offered, as the program spelt it, as far as that can be known."""
    name = func.__name__
    if isinstance(owner := getattr(func, "__self__", None), OperatorProperty):
        if name != "__get__":
            raise TraceError(f"symbolic tracing cannot record an assignment to a tensor's {owner.__name__}.")
        return Attribute(tracer.proxy(tracer.create_arg(args[0])), owner.__name__)
    if getattr(Tensor, name, None) is not func or getattr(ops, name, None) is func:
        return tracer.create_proxy("call_function", func, args, kwargs)
    receiver = args[0] if isinstance(args[0], Proxy) else tracer.proxy(tracer.create_arg(args[0]))
    plain = f"__{name[3:]}" if name.startswith("__i") and hasattr(Proxy, f"__{name[3:]}") else name
    if plain.startswith("__") and plain in vars(Proxy):
        return getattr(receiver, plain)(*args[1:])
    return tracer.create_proxy("call_method", name, (receiver, *args[1:]), kwargs)


class Proxy:
    """Stands for the value of `node`. Operators, methods and attributes of it add nodes to the graph."""

    def __init__(self, node: Node, tracer: TracerBase | None = None) -> None:
        self.node, self.tracer = node, tracer or GraphAppendingTracer(node.graph)

    def __repr__(self) -> str:
        return f"Proxy({self.node.name})"

    def __getattr__(self, name: str) -> Attribute:
        if name.startswith("__") or name == "tracer":  # Python and NumPy probe for their protocols.
            raise AttributeError(name)
        return Attribute(self, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __iter__(self) -> Iterator[Any]:
        # In `a, b = proxy` the statement itself says how many items there are.
        caller = sys._getframe(1)
        running = [x for x in dis.get_instructions(caller.f_code) if x.offset <= caller.f_lasti][-1]
        if running.opname == "UNPACK_SEQUENCE":
            return iter([self[at] for at in range(running.argval)])  # type: ignore[index]
        return self.tracer.iter(self)

    def __bool__(self) -> bool:
        return self.tracer.to_bool(self)

    def __len__(self) -> int:
        raise RuntimeError("'len' is not supported in symbolic tracing. Call torch.fx.wrap('len') at module scope.")

    def keys(self) -> Any:
        return self.tracer.keys(self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer = tracer_among((args, kwargs))
        return NotImplemented if tracer is None else record_operator(tracer, func, args, kwargs or {})

    __hash__ = object.__hash__
    __array_ufunc__ = None  # So that NumPy's scalars leave `scalar * proxy` to us.


class Attribute(Proxy):
    """`root.attr`, which gets a node only if it is used as a value, since most are methods that are called at once."""

    def __init__(self, root: Proxy, attr: str) -> None:
        self.root, self.attr, self.tracer = root, attr, root.tracer
        self._node: Node | None = None

    @property
    def node(self) -> Node:  # type: ignore[override]
        if self._node is None:
            self._node = self.tracer.create_proxy("call_function", getattr, (self.root, self.attr), {}).node
        return self._node

    def __call__(self, /, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", self.attr, (self.root, *args), kwargs)


def _record_syntax(name: str) -> None:
    function = getattr(operator, name)

    def plain(self: Proxy, *others: Any) -> Proxy:
        return self.tracer.create_proxy("call_function", function, (self, *others), {})

    def reflected(self: Proxy, other: Any) -> Proxy:
        return self.tracer.create_proxy("call_function", function, (other, self), {})

    setattr(Proxy, f"__{name.rstrip('_')}__", plain)
    if name in BINARY:
        setattr(Proxy, f"__r{name.rstrip('_')}__", reflected)


for _name in (*BINARY, *COMPARISONS, *UNARY, "abs", "getitem", "setitem"):
    _record_syntax(_name)
