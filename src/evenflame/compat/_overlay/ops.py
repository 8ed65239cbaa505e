"""`ops.namespace.name`: operators that were defined in Python, and those that replace known compiled extensions."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import evenflame
from evenflame._core.operators import ops
from evenflame._ops.products.grouped import grouped_mm
from evenflame.compat._builtin_extensions import operators_replacing
from evenflame.compat._extensions import cannot_work
from evenflame.compat._missing import lacks
from evenflame.utils._selective import AtenName

_CPU_KEYS = {"cpu", "default", "compositeexplicitautograd", "compositeimplicitautograd"}
loaded_libraries: set[str] = set()


def _grouped_mm(input: evenflame.Tensor, weight: evenflame.Tensor, offs: evenflame.Tensor) -> evenflame.Tensor:
    return grouped_mm(input, weight, offs=offs.int())


_REPLACED = {"transformers::grouped_mm_fallback": _grouped_mm}
"""Operators that a library writes in Python because PyTorch cannot compile its own. Ours give the same bits."""


class Operator:
    def __init__(self, name: str) -> None:
        self._name, self.default = name, self
        self._kernel: Callable[..., Any] | None = _REPLACED.get(name)
        self._differentiable: Callable[..., Any] | None = None
        self._is_ours = name in _REPLACED
        """Our replacement for a compiled operator has its own derivative, so its library's is not used."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._kernel is None:
            raise NotImplementedError(lacks(self._name) if self._is_ours else cannot_work(self._name))
        if self._differentiable is None or self._is_ours:
            return self._kernel(*arguments, **keywords)
        return self._differentiable(self._kernel, arguments, keywords)

    def register_kernel(self, device_types: Any, fn: Any = None, /) -> Any:
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        keys = [device_types] if isinstance(device_types, str) else device_types or ["cpu"]
        if _CPU_KEYS.intersection(key.lower() for key in keys) and self._name not in _REPLACED:
            self._kernel = fn
        return fn

    def register_fake(self, fn: Any = None, /) -> Any:
        """Drop the shape rule: compiled code records the kernel's own operators."""
        return fn or self.register_fake

    def register_autograd(self, backward: Callable[..., Any], /, *, setup_context: Any = None) -> None:
        self._differentiable = functools.partial(_with_derivative, backward, setup_context)


def _with_derivative(backward: Any, setup_context: Any, kernel: Any, arguments: Any, keywords: Any) -> Any:
    call = inspect.signature(kernel).bind(*arguments, **keywords)
    call.apply_defaults()

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = kernel(*inputs, **call.kwargs)
        if setup_context is not None:
            only_keywords = {"keyword_only_inputs": call.kwargs} if call.kwargs else {}
            setup_context(ctx=ctx, inputs=inputs, output=output, **only_keywords)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(kernel.__name__, (evenflame.autograd.Function,), methods)
    return function.apply(*call.args)


class _Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self._name == "aten":  # Libraries name many more of these, as keys of tables, than they call.
            return _Aten(f"aten.{name}")
        raise AttributeError(lacks(f"torch.ops.{self._name}.{name}"))


class _Aten(AtenName):
    """An ATen operator, or an overload of it. It calls the public function of its name, which picks the overload."""

    def __getattr__(self, overload: str) -> _Aten:
        if overload.startswith("_") or overload == "overloads" or self.count(".") > 1:
            raise AttributeError(overload)
        return _Aten(f"{self}.{overload}")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        name = self.split(".")[1]
        if not callable(function := vars(ops).get(name) or getattr(evenflame.Tensor, name, None)):
            raise NotImplementedError(lacks(f"torch.ops.{self}"))
        return function(*arguments, **keywords)


@functools.cache
def _namespace(name: str) -> _Namespace:
    return _Namespace(name)


def _named(name: str | Operator) -> Operator:
    if isinstance(name, Operator):
        return name
    namespace, _, short = name.partition("::")
    return vars(_namespace(namespace)).setdefault(short, Operator(name))


def load_library(path: str | os.PathLike[str]) -> None:
    """Define our own operators in place of torchvision's or torchaudio's. Any other library cannot be loaded."""
    operators = operators_replacing(Path(path))
    if operators is None:
        raise OSError(cannot_work(f"loading {path}"))
    for name, function in operators.items():
        _named(name)._kernel, _named(name)._is_ours = function, True
    loaded_libraries.add(str(path))


def __getattr__(name: str) -> _Namespace:
    if name.startswith("__"):
        raise AttributeError(name)
    return _namespace(name)
