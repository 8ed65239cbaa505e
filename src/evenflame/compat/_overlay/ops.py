"""`ops.namespace.name`: operators that were defined in Python, and a clear error from those that are compiled."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import evenflame
from evenflame.compat._extensions import cannot_work
from evenflame.compat._missing import lacks

_CPU_KEYS = {"cpu", "default", "compositeexplicitautograd", "compositeimplicitautograd"}
loaded_libraries: set[str] = set()


class Operator:
    def __init__(self, name: str) -> None:
        self._name, self.default = name, self
        self._kernel: Callable[..., Any] | None = None
        self._differentiable: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._kernel is None:
            raise NotImplementedError(cannot_work(self._name))
        if self._differentiable is None:
            return self._kernel(*arguments, **keywords)
        return self._differentiable(self._kernel, arguments, keywords)

    def register_kernel(self, device_types: Any, fn: Any = None, /) -> Any:
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        keys = [device_types] if isinstance(device_types, str) else device_types or ["cpu"]
        if _CPU_KEYS.intersection(key.lower() for key in keys):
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

    def __getattr__(self, name: str) -> Operator:
        # Any name may be in a library that was not really loaded. Saying so waits for the call.
        if name.startswith("__") or self._name == "aten" or not loaded_libraries:
            raise AttributeError(lacks(f"torch.ops.{self._name}.{name}"))
        return _named(f"{self._name}::{name}")


@functools.cache
def _namespace(name: str) -> _Namespace:
    return _Namespace(name)


def _named(name: str | Operator) -> Operator:
    if isinstance(name, Operator):
        return name
    namespace, _, short = name.partition("::")
    return vars(_namespace(namespace)).setdefault(short, Operator(name))


def load_library(path: str) -> None:
    """Load nothing, so that the package's Python parts import. Its compiled operators raise when they are called."""
    loaded_libraries.add(str(path))


def __getattr__(name: str) -> _Namespace:
    return _namespace(name)


# torchvision asks this while it is imported. The answer is that of a build without CUDA.
_named("torchvision::_cuda_version").register_kernel("cpu", lambda: -1)
