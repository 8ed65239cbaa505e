"""Back ends by name: ours, those that a program registers, and those of installed packages."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable

from evenflame._backends.interface import Backend

_ENTRY_POINTS = "evenflame.backends"
_OURS = {
    "onednn": "evenflame._backends.onednn.backend:OneDnn",
    "onnxruntime": "evenflame._backends.onnx_runtime:OnnxRuntime",
}

_registered: dict[str, Callable[[], Backend]] = {}


def register(name: str, factory: Callable[[], Backend]) -> None:
    """Let `backend=name` mean `factory()`. A subclass of `Backend` is such a factory."""
    if not isinstance(name, str) or not callable(factory):
        raise TypeError(f"register: expected a name and a Backend's class, but got {name!r} and {factory!r}.")
    if name in _OURS:
        raise ValueError(f"register: the name {name!r} is taken.")
    _registered[name] = factory


def _entry_points() -> dict[str, importlib.metadata.EntryPoint]:
    ours = {name: importlib.metadata.EntryPoint(name, target, _ENTRY_POINTS) for name, target in _OURS.items()}
    return {entry.name: entry for entry in importlib.metadata.entry_points(group=_ENTRY_POINTS)} | ours


def names() -> list[str]:
    return sorted({*_entry_points(), *_registered})


def get_backend(name: str) -> Backend:
    """Return a new instance of the back end of that name."""
    if name not in _registered and name not in (entries := _entry_points()):
        raise ValueError(f"there is no backend {name!r}. Choose from: evenflame, {', '.join(names())}.")
    backend = (_registered.get(name) or entries[name].load())()
    if not isinstance(backend, Backend):
        raise TypeError(f"the backend {name!r} must be an evenflame.backends.Backend, but is {backend!r}.")
    return backend
