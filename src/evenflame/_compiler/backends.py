"""The engines that may be asked to run parts of a graph. A higher layer has them, and loads on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from evenflame._compiler.graph import Graph

Backend = Callable[[Graph], None]
"""Replaces groups of nodes with `Opaque` ones, in a graph that is simplified but not yet folded or fused."""

NATIVE = "evenflame"

# What PyTorch calls its own compilers, all of which mean ours.
_ALSO_NATIVE = (NATIVE, "inductor", "eager", "aot_eager")


def backend_for(choice: Any) -> Backend | None:
    """Read a `backend=` argument. None stands for our own kernels."""
    if isinstance(choice, str) and choice in _ALSO_NATIVE:
        return None
    return importlib.import_module("evenflame._backends.partitioner").graph_pass(choice)


def list_backends() -> list[str]:
    """Return the names that `compile` accepts as `backend`."""
    return [NATIVE, *importlib.import_module("evenflame._backends.registry").names()]
