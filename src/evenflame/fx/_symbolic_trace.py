"""Running a `forward` on proxies."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from evenflame._core.modes import changed_modes, modes
from evenflame._core.overrides import TorchFunctionMode
from evenflame._core.tensor import Tensor
from evenflame.fx._wrapping import _autowrap_check, _patch_wrapped_functions, _Patcher, wrap
from evenflame.fx.graph import Graph
from evenflame.fx.graph_module import GraphModule
from evenflame.fx.node import has_side_effect, map_aggregate
from evenflame.fx.proxy import Proxy, TraceError, TracerBase, record_operator
from evenflame.nn.modules.container import Sequential
from evenflame.nn.modules.module import Module, register_module_forward_pre_hook
from evenflame.nn.parameter import Parameter

__all__ = ["PH", "Tracer", "is_fx_tracing", "symbolic_trace", "wrap"]

_SHAPE_QUERIES = ("shape", "size", "dim", "ndim", "numel", "nelement")
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_STARS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


class _Placeholder:
    def __repr__(self) -> str:
        return "PH"


PH = _Placeholder()
"""In `concrete_args`, marks a part of a list, tuple or dict that is traced after all."""


def is_fx_tracing() -> bool:
    """Return whether this thread is inside `symbolic_trace`."""
    return modes.module_tracer is not None


is_fx_symbolic_tracing = is_fx_tracing


@has_side_effect
def check_concrete(name: str, given: Any, traced: Any) -> None:
    """Graphs and their pickles name this function, so it must stay here."""
    if given is not traced and given != traced:
        raise AssertionError(f"{name} was {traced!r} when the function was traced, but is now {given!r}.")


class _Tracing(TorchFunctionMode):
    """Takes this thread's calls of modules, and its calls of operators on parameters, which have no proxies."""

    def __init__(self, tracer: Tracer, patcher: _Patcher) -> None:
        self.tracer, self.patcher = tracer, patcher
        traced: Iterable[Tensor] = itertools.chain(
            tracer.root.parameters(), tracer.root.buffers() if tracer.proxy_buffer_attributes else ()
        )
        self._parameters = {id(x) for x in traced}

    def has_parameters(self, arguments: Any) -> bool:
        leaves: list[Any] = []
        map_aggregate(arguments, leaves.append)
        return any(id(x) in self._parameters for x in leaves)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "__self__", func), "__name__", "")
        is_constant = name == "__repr__" or (self.tracer.param_shapes_constant and name in _SHAPE_QUERIES)
        if is_constant or not self.has_parameters((args, kwargs)):
            return func(*args, **kwargs or {})
        return record_operator(self.tracer, func, args, kwargs or {})

    def call_module(self, module: Module, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        _autowrap_check(self.patcher, getattr(module.forward, "__globals__", {}), self.tracer._autowrap_function_ids)
        return self.tracer.call_module(module, lambda *args, **kwargs: run(module, args, kwargs), args, kwargs)


class Tracer(TracerBase):
    """Traces a module or function into a `Graph`. Override `is_leaf_module` to choose which modules are entered.

    Args:
        autowrap_modules: Python modules whose functions become single nodes, as if by `wrap`.
        autowrap_functions: further such functions.
        param_shapes_constant: whether a parameter's shape is a constant, on which the program may branch.
    """

    proxy_buffer_attributes = False

    def __init__(
        self,
        autowrap_modules: Iterable[ModuleType] = (math,),
        autowrap_functions: Iterable[Callable[..., Any]] = (),
        param_shapes_constant: bool = False,
    ) -> None:
        self._autowrap_search = list(autowrap_modules)
        members = [x for module in self._autowrap_search for name, x in vars(module).items() if name[0] != "_"]
        self._autowrap_function_ids = {id(x) for x in (*members, *autowrap_functions) if inspect.isroutine(x)}
        self.param_shapes_constant = param_shapes_constant
        self.root = Module()
        self.submodule_paths: dict[Module, str] | None = None
        self._attribute_nodes: dict[int, tuple[Tensor, Proxy]] = {}

    def is_leaf_module(self, m: Module, module_qualified_name: str) -> bool:
        """Return whether a module's call is one node. By default those of `nn` are, but for `Sequential`."""
        return m.__module__.startswith("evenflame.") and not isinstance(m, (Sequential, GraphModule))

    def path_of_module(self, mod: Module) -> str:
        """Return a module's dotted name in the root."""
        paths = self.submodule_paths or {module: name for name, module in self.root.named_modules()}
        if mod not in paths:
            raise NameError(f"module {type(mod).__name__} is not installed as a submodule of the traced one.")
        return paths[mod]

    def call_module(self, m: Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record a leaf module's call, or trace through `forward`."""
        path = self.path_of_module(m)
        if self.is_leaf_module(m, path):
            return self.create_proxy("call_module", path, args, kwargs)
        return forward(*args, **kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        """Return the proxy of a module's attribute if that is a parameter, and else the attribute."""
        return self._tensor_proxy(attr_val) if isinstance(attr_val, Parameter) else attr_val

    def create_arg(self, a: Any) -> Any:
        """Return a value as a node's argument. A tensor becomes the reading of an attribute, new if need be."""
        if isinstance(a, Tensor):
            return self._tensor_proxy(a).node
        if isinstance(a, Module):
            return self.create_node("get_attr", self.path_of_module(a), (), {})
        return super().create_arg(a.item() if isinstance(a, np.generic) else a)

    def _tensor_proxy(self, x: Tensor) -> Proxy:
        known = self._attribute_nodes.get(id(x))
        if known is None or known[1].node.graph is not self.graph:
            if isinstance(x, Parameter):
                proxy = self.create_proxy("get_attr", self._path_of_tensor(x), (), {})
            else:
                proxy = self.proxy(self.create_node("get_attr", self._path_of_tensor(x), (), {}))
            known = self._attribute_nodes[id(x)] = x, proxy
        return known[1]

    def _path_of_tensor(self, x: Tensor) -> str:
        for prefix, module in self.root.named_modules():
            for name, member in itertools.chain(
                module._parameters.items(), module._buffers.items(), vars(module).items()
            ):
                if member is x:
                    return f"{prefix}.{name}" if prefix else name
        if isinstance(x, Parameter):
            raise NameError("a parameter that the program uses is not a member of the traced module.")
        names = (f"_tensor_constant{number}" for number in itertools.count())
        setattr(self.root, name := next(name for name in names if not hasattr(self.root, name)), x)
        return name

    def create_args_for_root(
        self, root_fn: Callable[..., Any], is_module: bool, concrete_args: Any = None
    ) -> tuple[Callable[..., Any], list[Any]]:
        """Add a placeholder for each parameter. Return a function to trace, and its arguments, all positional."""
        parameters = list(inspect.signature(root_fn).parameters.values())[is_module:]
        if isinstance(concrete_args, tuple):
            concrete_args = {x.name: value for x, value in zip(parameters, concrete_args, strict=True)}
        if unknown := (concrete_args or {}).keys() - {x.name for x in parameters}:
            raise RuntimeError(f"concrete_args names {sorted(unknown)}, which the traced function does not take.")
        values: dict[str, Any] = {}
        for x in parameters:
            default = () if x.default is x.empty else (x.default,)
            annotation = None if x.annotation is x.empty else x.annotation
            target = _STARS.get(x.kind, "") + x.name  # type: ignore[call-overload]
            values[x.name] = self.create_proxy("placeholder", target, default, {}, type_expr=annotation)
        for name, value in (concrete_args or {}).items():
            values[name] = self._concrete(name, values[name], value)
        return _with_positional_arguments(root_fn, parameters, is_module), [self.root] * is_module + [*values.values()]

    def _concrete(self, name: str, given: Any, value: Any) -> Any:
        if value is PH:
            return given
        if isinstance(value, Mapping):
            return {key: self._concrete(f"{name}[{key!r}]", given[key], x) for key, x in value.items()}
        if type(value) in (list, tuple):
            self.create_proxy("call_function", check_concrete, (f"len({name})", _length(self, given), len(value)), {})
            return type(value)(self._concrete(f"{name}[{at}]", given[at], x) for at, x in enumerate(value))
        if value is None or isinstance(value, (bool, int, float, str)):
            self.create_proxy("call_function", check_concrete, (name, given, value), {})
        return value

    def trace(self, root: Module | Callable[..., Any], concrete_args: dict[str, Any] | None = None) -> Graph:
        """Return the graph of a module's `forward`, or of a function. `concrete_args` fixes some arguments."""
        is_module = isinstance(root, Module)
        self.root = root if isinstance(root, Module) else Module()
        function = getattr(type(root), self.traced_func_name) if is_module else root
        self.submodule_paths = {module: name for name, module in self.root.named_modules()}
        self.graph = Graph(tracer_cls=type(self))
        run, arguments = self.create_args_for_root(function, is_module, concrete_args)
        with _Patcher() as patcher:
            _patch_wrapped_functions(patcher)
            for names in (getattr(function, "__globals__", {}), *map(vars, self._autowrap_search)):
                _autowrap_check(patcher, names, self._autowrap_function_ids)
            # Any global hook sends every module's call the long way, where `module_tracer` is asked.
            patcher.enter_context(register_module_forward_pre_hook(lambda module, args: None))
            with (tracing := _Tracing(self, patcher)), changed_modes(module_tracer=tracing):
                result = run(*arguments)
        annotation = getattr(function, "__annotations__", {}).get("return")
        self.create_node("output", "output", (self.create_arg(result),), {}, type_expr=annotation)
        self.submodule_paths, self._attribute_nodes = None, {}
        return self.graph


def _length(tracer: Tracer, sequence: Proxy) -> Proxy:
    return tracer.create_proxy("call_function", len, (sequence,), {})


def _with_positional_arguments(function: Any, parameters: list[inspect.Parameter], is_module: bool) -> Any:
    """`function`, taking one argument for each parameter. A proxy for `*args` or `**kwargs` cannot be unpacked."""
    if not any(x.kind in _STARS for x in parameters):
        named = [x.name for x in parameters if x.kind is x.KEYWORD_ONLY]
        count = is_module + len(parameters) - len(named)
        return lambda *values: function(*values[:count], **dict(zip(named, values[count:], strict=True)))
    if type(function) is not FunctionType or hasattr(function, "__wrapped__"):
        raise TraceError("a decorated function that takes *args or **kwargs cannot be traced. Trace one that calls it.")
    code = function.__code__
    count = is_module + len(parameters)
    flat = code.replace(
        co_argcount=count, co_posonlyargcount=0, co_kwonlyargcount=0, co_flags=code.co_flags & ~_VARIADIC
    )
    plain = FunctionType(flat, function.__globals__, closure=function.__closure__)
    names = [*code.co_varnames[:is_module], *(x.name for x in parameters)]
    return lambda *values: plain(**dict(zip(names, values, strict=True)))


def symbolic_trace(root: Module | Callable[..., Any], concrete_args: dict[str, Any] | None = None) -> GraphModule:
    """Return a module that makes the calls that `root` makes, as a graph. No tensor is computed.

    Args:
        root: a module or function that does not branch or loop on the values or shapes of its arguments.
        concrete_args: values for the arguments that it does branch on, by name. Later calls must pass the same.

    Example:
        >>> print(ef.fx.symbolic_trace(lambda x: ef.relu(x) + 1).code)
        def forward(self, x):
            relu = torch.relu(x);  x = None
            add = relu + 1;  relu = None
            return add
        <BLANKLINE>
    """
    tracer = Tracer()
    graph = tracer.trace(root, concrete_args)
    return GraphModule(tracer.root, graph, getattr(root, "__name__", type(root).__name__))


# PyTorch's private names, for libraries whose tracers write their own `trace`.
_orig_module_call, _orig_module_getattr = Module.__call__, Module.__getattr__
