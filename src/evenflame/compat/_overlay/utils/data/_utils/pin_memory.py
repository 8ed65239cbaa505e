from typing import Any


def pin_memory(data: Any, device: Any = None) -> Any:
    """Return the data: pinning only helps a copy to an accelerator."""
    return data
