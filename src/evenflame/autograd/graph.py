"""The recorded graph, and what it saves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._core.graph import Node
from evenflame._core.modes import modes
from evenflame._core.tensor import Tensor

__all__ = ["Node", "save_on_cpu", "saved_tensors_hooks"]


class saved_tensors_hooks:
    """Keep `pack_hook(tensor)` in place of each tensor saved inside this block; `unpack_hook` turns it back."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        self._outer, modes.saved_tensor_hooks = modes.saved_tensor_hooks, (self.pack_hook, self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        modes.saved_tensor_hooks = self._outer


class save_on_cpu(saved_tensors_hooks):
    """Saved tensors are on the CPU already, so they stay as they are."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(Tensor.detach, Tensor.detach)
