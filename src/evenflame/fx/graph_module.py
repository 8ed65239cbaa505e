"""A module whose `forward` is generated from a graph."""

from __future__ import annotations

import copy
import functools
import hashlib
import linecache
import textwrap
from collections.abc import Mapping
from typing import Any, Self

from evenflame._core.tensor import Tensor
from evenflame.fx.graph import Graph, PythonCode
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

__all__ = ["GraphModule"]

_USER_PRESERVED_ATTRIBUTES_KEY = "_user_preserved_attributes"


class _CodeOnlyModule(Module):
    """A module with these attributes, from which libraries' subclasses of `GraphModule` rebuild themselves."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__()
        self.__dict__ = body


def _owner_for(root: Module, path: list[str]) -> Any:
    """The submodule at `path`, with empty modules added where there are none."""
    for name in path:
        if getattr(root, name, None) is None:
            setattr(root, name, Module())
        root = getattr(root, name)
    return root


def _assign_attr(member: Any, to_module: Module, target: str, persistent: bool = True) -> None:
    *path, name = target.split(".")
    owner = _owner_for(to_module, path)
    if getattr(owner, name, None) is member:
        return  # It came with a module further up, which is shared with the original and must stay as it is.
    if isinstance(member, Tensor) and not isinstance(member, Parameter):
        owner.register_buffer(name, member, persistent)
    else:
        setattr(owner, name, member)


def _copy_attr(from_module: Module, to_module: Module, target: str) -> None:
    """Give `to_module` the very member that `from_module` has at a dotted name."""
    *path, name = target.split(".")
    owner = functools.reduce(getattr, path, from_module)
    _assign_attr(getattr(owner, name), to_module, target, name not in getattr(owner, "_non_persistent_buffers_set", ()))


class GraphModule(Module):
    """A module that runs a graph. It shares with `root` the submodules and tensors that the graph names.

    Args:
        root: a module, or a dict from dotted names to members.
        graph: after changing it, call `recompile()`.
        class_name: what the module is called when printed.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # `forward` belongs to the class, so each instance has a class of its own.
        base = cls.__bases__[0] if "_is_for_one_instance" in vars(cls) else cls
        own = type(base)(base.__name__, (base,), {"_is_for_one_instance": True, "__module__": base.__module__})
        own.__qualname__ = f"{base.__qualname__}.GraphModuleImpl"  # accelerate looks for this word to keep it so.
        return super().__new__(own)

    def __init__(self, root: Module | Mapping[str, Any], graph: Graph, class_name: str = "GraphModule") -> None:
        super().__init__()
        type(self).__name__ = class_name
        targets = [node.target for node in graph.nodes if node.op in ("get_attr", "call_module")]
        if isinstance(root, Module):
            self.training = root.training
            for target in targets:
                _copy_attr(root, self, target)
        elif isinstance(root, Mapping):
            for target in sorted(targets, key=lambda target: target.count(".")):
                if target not in root:
                    raise RuntimeError(f"GraphModule: the graph refers to {target}, which is not in root.")
                _assign_attr(root[target], self, target)
        else:
            raise RuntimeError(f"GraphModule: root must be a module or a dict, but got {type(root).__name__}.")
        self.meta: dict[str, Any] = {}
        self.graph, self._tracer_cls = graph, None

    @property
    def graph(self) -> Graph:
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        self._graph, graph.owning_module = graph, self
        self.recompile()

    @property
    def code(self) -> str:
        """The source of `forward`."""
        return self._code

    def recompile(self) -> PythonCode:
        """Generate `forward` again from the graph."""
        code = self._graph.python_code("self")
        # Under a name of its own, so that tracebacks and `inspect` can show the lines.
        file = f"<fx {hashlib.sha256(code.src.encode()).hexdigest()[:12]}>"
        linecache.cache[file] = len(code.src), None, code.src.splitlines(keepends=True), file
        names = dict(code.globals)
        exec(compile(code.src, file, "exec"), names)
        self._code, type(self).forward = code.src, names["forward"]
        return code

    def add_submodule(self, target: str, m: Module) -> bool:
        """Put a module at a dotted name. Return False if something other than a module is in the way."""
        *path, name = target.split(".")
        if not isinstance(owner := _owner_for(self, path), Module):
            return False
        owner.add_module(name, m)
        return True

    def delete_submodule(self, target: str) -> bool:
        """Remove the module at a dotted name, and return whether there was one."""
        path, _, name = target.rpartition(".")
        try:
            self.get_submodule(target)
        except AttributeError:
            return False
        delattr(self.get_submodule(path), name)
        return True

    def delete_all_unused_submodules(self) -> None:
        """Remove the modules that the graph neither calls nor reads from."""
        used = [f"{node.target}." for node in self.graph.nodes if node.op in ("get_attr", "call_module")]
        for name in [f"{name}." for name, _ in self.named_modules() if name]:
            if not any(target.startswith(name) or name.startswith(target) for target in used):
                self.delete_submodule(name[:-1])

    def print_readable(self, print_output: bool = True) -> str:
        """Return the module as the source of a class, and print that unless told not to."""
        text = f"class {type(self).__name__}(torch.nn.Module):\n{textwrap.indent(self.code, '    ')}"
        if print_output:
            print(text)
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_graph_module, (type(self).__bases__[0], type(self).__name__), self.__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.graph = self._graph

    def __copy__(self) -> Self:
        twin: Self = _new_graph_module(type(self), type(self).__name__)
        tables = {name: copy.copy(x) if isinstance(x, (dict, set)) else x for name, x in self.__getstate__().items()}
        twin.__setstate__(tables)
        return twin

    def __str__(self) -> str:
        return f"{self!r}\n\n{self.code}"


def _new_graph_module(cls: type[GraphModule], name: str) -> Any:
    """Stored pickles name this function, so it must stay here."""
    made = GraphModule.__new__(cls)
    type(made).__name__ = name
    return made
