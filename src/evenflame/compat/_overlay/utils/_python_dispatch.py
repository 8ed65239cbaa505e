"""There are no ATen operators, so no dispatch mode is ever active and no tensor is a wrapper."""

from typing import Any


def is_traceable_wrapper_subclass(tensor: Any) -> bool:
    return False


def _get_current_dispatch_mode() -> None:
    return None


def _get_current_dispatch_mode_stack() -> list[Any]:
    return []
