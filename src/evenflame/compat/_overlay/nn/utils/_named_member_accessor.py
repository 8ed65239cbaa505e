from typing import Any

from evenflame.nn import Module


def swap_tensor(module: Module, name: str, tensor: Any) -> Any:
    """Put a tensor where a parameter, buffer or attribute is, and return what was there."""
    old = getattr(module, name)
    next((table for table in (module._parameters, module._buffers) if name in table), vars(module))[name] = tensor
    return old
