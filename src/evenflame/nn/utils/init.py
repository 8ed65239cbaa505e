"""Building a module without paying for its first values."""

from __future__ import annotations

from typing import Any

from evenflame.nn.modules.module import Module

__all__ = ["skip_init"]


def skip_init(module_cls: type[Module], *args: Any, **kwargs: Any) -> Any:
    """Return `module_cls(*args, **kwargs)` with uninitialised tensors. The class must take a `device`."""
    return module_cls(*args, **kwargs | {"device": "meta"}).to_empty(device=kwargs.get("device", "cpu"))
