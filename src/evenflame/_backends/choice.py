"""Read a `backend=` argument. The partitioner is loaded only for a program that asks for another engine."""

from __future__ import annotations

from typing import Any

from evenflame._compiler.runtime.backends import NATIVE, Backend

# What PyTorch calls its own compilers, all of which mean ours.
_ALSO_NATIVE = (NATIVE, "inductor", "eager", "aot_eager")


def backend_for(choice: Any) -> Backend | None:
    """The graph pass that hands nodes to the chosen engine. None stands for our own kernels."""
    if isinstance(choice, str) and choice in _ALSO_NATIVE:
        return None
    from evenflame._backends.partitioner import graph_pass

    return graph_pass(choice)


def list_backends() -> list[str]:
    """Return the names that `compile` accepts as `backend`."""
    from evenflame._backends.registry import names

    return [NATIVE, *names()]
