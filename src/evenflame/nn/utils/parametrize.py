"""Making a module's tensor a function of others, which are trained in its place."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from evenflame._core.grad_mode import no_grad
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.container import ModuleDict, ModuleList
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]


class _Cache(threading.local):
    values: dict[Module, Tensor] | None = None


_cache = _Cache()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized tensor at most once inside this block."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


class ParametrizationList(ModuleList):
    """The functions that make one tensor, and what they start from: `original`, or `original0`, `original1`..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        source: Any = original
        with no_grad():
            for module in reversed(modules):
                with contextlib.suppress(NotImplementedError):
                    source = module.right_inverse(source) if hasattr(module, "right_inverse") else source
        self.unsafe, self.is_tensor = unsafe, isinstance(source, Tensor)
        self.ntensors = 1 if self.is_tensor else len(source)
        is_trained, before = isinstance(original, Parameter), original.detach()
        if self.is_tensor:
            original.data = source  # The same object, so that an optimizer which has it goes on working.
        for name, x in zip(self._names(), [original] if self.is_tensor else source, strict=True):
            _register(self, name, x if self.is_tensor or not is_trained else Parameter(x, original.requires_grad))
        if not unsafe:
            _check_alike(before, self())

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{at}" for at in range(self.ntensors)]

    def forward(self) -> Tensor:
        first, *others = self
        x = first(*(getattr(self, name) for name in self._names()))
        for module in others:
            x = module(x)
        return x

    @no_grad()
    def right_inverse(self, value: Any) -> None:
        """Set the originals so that the functions give `value`."""
        for module in reversed(list(self)):
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(f"parametrization {type(module).__name__} does not implement right_inverse.")
            value = module.right_inverse(value)
        for name, x in zip(self._names(), [value] if self.is_tensor else value, strict=True):
            getattr(self, name).data = x


def _register(module: Module, name: str, x: Tensor) -> None:
    if isinstance(x, Parameter):
        module.register_parameter(name, x)
    else:
        module.register_buffer(name, x)


def _check_alike(before: Tensor, after: Any) -> None:
    if not isinstance(after, Tensor) or (after.shape, after.dtype) != (before.shape, before.dtype):
        found = after._type if isinstance(after, Tensor) else type(after).__name__
        raise ValueError(f"a parametrization turns {before._type} into {found}. Pass unsafe=True to allow that.")


class _Parametrized:
    """Each parametrized module gets a class of its own from this and its old one, to hold its properties."""

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise RuntimeError("a parametrized module can be saved only through its state_dict().")

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        own = type(self)
        twin: Any = object.__new__(type(own.__name__, own.__bases__, dict(vars(own))))
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


def _property(name: str) -> property:
    def read(module: Module) -> Tensor:
        functions, values = module.parametrizations[name], _cache.values
        if values is None:
            return functions()
        if functions not in values:
            values[functions] = functions()
        return values[functions]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Return whether the named tensor, or any, is parametrized."""
    return isinstance(module, _Parametrized) and (tensor_name is None or tensor_name in module.parametrizations)


def type_before_parametrizations(module: Module) -> type:
    """Return the class that the module was made with."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """Make `module.tensor_name` give `parametrization` of what it was. Unless `unsafe`, shape and dtype must stay."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            _check_alike(before := getattr(module, tensor_name), parametrization(before))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    if (original := (module._parameters | module._buffers).get(tensor_name)) is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named '{tensor_name}'.")
    functions = ParametrizationList([parametrization], original, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.__class__ = type(f"Parametrized{type(module).__name__}", (type(module), _Parametrized), {})
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    setattr(type(module), tensor_name, _property(tensor_name))
    return module


def remove_parametrizations(module: Module, tensor_name: str, leave_parametrized: bool = True) -> Module:
    """Make the tensor an ordinary one again, with its present value or, if not `leave_parametrized`, the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} does not have a parametrization on {tensor_name}.")
    functions = module.parametrizations[tensor_name]
    if not (functions.is_tensor or leave_parametrized):
        raise ValueError(f"{tensor_name} is made from several tensors, so it has no one original to go back to.")
    kept = getattr(functions, functions._names()[0])
    if not functions.is_tensor:
        value = functions().detach()
        kept = Parameter(value, kept.requires_grad) if isinstance(kept, Parameter) else value
    elif leave_parametrized:
        kept.data = functions()
    delattr(type(module), tensor_name)
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
        module.__class__ = type_before_parametrizations(module)
    _register(module, tensor_name, kept)
    return module
