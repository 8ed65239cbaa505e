"""The engines that may be asked to run parts of a graph. Higher layers add them."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable

from evenflame._compiler.graph import Graph

Backend = Callable[[Graph], None]
"""Replaces groups of nodes with `Opaque` ones, in a graph that is simplified but not yet folded or fused."""

NATIVE = "evenflame"

registered: dict[str, Backend] = {}

# What PyTorch calls its own compilers, all of which mean ours.
_ALSO_NATIVE = (NATIVE, "inductor", "eager", "aot_eager")
_PROVIDER = "evenflame._backends"


def backend_named(name: str) -> Backend | None:
    """None stands for our own kernels."""
    if name in _ALSO_NATIVE:
        return None
    if name not in list_backends():
        raise ValueError(f"compile: there is no backend {name!r}. Choose from: {', '.join(list_backends())}.")
    return registered[name]


def list_backends() -> list[str]:
    """Return the names that `compile` accepts as `backend`."""
    if importlib.util.find_spec(_PROVIDER):
        importlib.import_module(_PROVIDER)
    return [NATIVE, *registered]
