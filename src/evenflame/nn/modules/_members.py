"""What a module holds: parameters, buffers and other modules, by name."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from evenflame._core.purity import pure_method
from evenflame._core.tensor import Tensor
from evenflame.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from evenflame.nn.modules.module import Module

_TABLES = ("_parameters", "_buffers", "_modules")
registration_hooks: dict[str, dict[int, Callable[..., Any]]] = {table: {} for table in _TABLES}


@pure_method
class Members:
    """The part of `Module` that registers members and walks over them."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for table in _TABLES:
            if name in (members := attributes.get(table, ())):
                return members[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter):
            self._vacate(name, "_parameters")
            self.register_parameter(name, value)
        elif name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Members) or name in attributes.get("_modules", ()):
            _check_member("module", name, value, Members)
            self._vacate(name, "_modules")
            self._store("_modules", name, value)
        elif isinstance(value, Buffer):
            self._assign_buffer(name, value, value.persistent)  # type: ignore[attr-defined]
        elif name in attributes.get("_buffers", ()):
            self._assign_buffer(name, value, name not in self._non_persistent_buffers_set)
        else:
            super().__setattr__(name, value)

    def _assign_buffer(self, name: str, value: Tensor | None, persistent: bool) -> None:
        # Older subclasses override `register_buffer` with a method that has no third parameter.
        if persistent:
            self.register_buffer(name, value)
        else:
            self.register_buffer(name, value, False)

    def __delattr__(self, name: str) -> None:
        if any(name in getattr(self, table) for table in _TABLES):
            self._vacate(name)
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = itertools.chain(super().__dir__(), self._parameters, self._buffers, self._modules)
        return sorted(name for name in names if not name[0].isdigit())

    def _check_initialised(self, name: str) -> None:
        if "_parameters" not in self.__dict__:
            raise AttributeError(f"cannot assign '{name}' before Module.__init__() call. Call super().__init__().")

    def _vacate(self, name: str, kept: str = "") -> None:
        self._check_initialised(name)
        self._non_persistent_buffers_set.discard(name)
        for table in ("__dict__", *_TABLES):
            if table != kept:
                getattr(self, table).pop(name, None)

    def _check_name(self, table: str, name: str) -> None:
        self._check_initialised(name)
        if not isinstance(name, str):
            raise TypeError(f"a member's name should be a string, but got {type(name).__name__}.")
        if not name or "." in name:
            raise KeyError(f"a member's name can't be empty or contain '.', but got {name!r}")
        if name not in getattr(self, table) and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")

    def _store(self, table: str, name: str, member: Any) -> None:
        if member is not None:
            for hook in registration_hooks[table].values():
                if (replacement := hook(self, name, member)) is not None:
                    member = replacement
        getattr(self, table)[name] = member

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, which becomes the attribute `name`."""
        self._check_name("_parameters", name)
        _check_member("parameter", name, param, Parameter)
        if param is not None and not param.is_leaf:
            raise ValueError(f"cannot assign non-leaf Tensor to parameter '{name}'. Compute it in forward instead.")
        self._store("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained. It is in the state dict if `persistent`."""
        self._check_name("_buffers", name)
        _check_member("buffer", name, tensor, Tensor)
        self._store("_buffers", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child, which becomes the attribute `name`."""
        _check_member("module", name, module, Members)
        self._check_name("_modules", name)
        self._store("_modules", name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """The same as `add_module`."""
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """Return the descendant with the dotted name `target`."""
        found: Any = self
        for name in target.split(".") if target else ():
            if not isinstance(found := getattr(found, name), Members):
                raise AttributeError(f"`{name}` is not an nn.Module")
        return found

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at the dotted name `target`, where if `strict` there must be one already."""
        if not target or not isinstance(module, Members):
            raise ValueError(f"set_submodule: expected a name and a module, got {target!r}, {type(module).__name__}.")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter with the dotted name `target`."""
        path, _, name = target.rpartition(".")
        if not isinstance(found := getattr(self.get_submodule(path), name), Parameter):
            raise AttributeError(f"`{name}` is not an nn.Parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer with the dotted name `target`."""
        path, _, name = target.rpartition(".")
        if name not in (owner := self.get_submodule(path))._buffers:
            raise AttributeError(f"`{name}` is not a buffer")
        return owner._buffers[name]

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yield this module and all below it, with their dotted names."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self  # type: ignore[misc]
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _dotted(prefix, name), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the modules directly below this one, with their names."""
        seen = {id(None)}
        for name, child in self._modules.items():
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters, with their dotted names."""
        return self._named_members(lambda module: module._parameters.items(), prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers, with their dotted names."""
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Any],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = {id(None)}
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, member in get_members_fn(owner):
                if id(member) not in seen:
                    if remove_duplicate:
                        seen.add(id(member))
                    yield _dotted(path, name), member

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """Yield this module and all below it."""
        named = self.named_modules() if remove_duplicate else self.named_modules(remove_duplicate=False)
        return (module for _, module in named)

    def children(self) -> Iterator[Module]:
        """Yield the modules directly below this one."""
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _check_member(kind: str, name: str, value: Any, cls: type) -> None:
    if value is not None and not isinstance(value, cls):
        raise TypeError(f"cannot assign '{type(value).__name__}' as {kind} '{name}': expected a {kind} or None.")
