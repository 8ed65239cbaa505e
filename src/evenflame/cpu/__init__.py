"""The one device, for programs that ask every kind the same questions."""

from typing import Any

from evenflame.cpu import amp

__all__ = ["amp", "current_device", "device_count", "is_available", "set_device", "synchronize"]


def is_available() -> bool:
    """Return True."""
    return True


def device_count() -> int:
    """Return 1."""
    return 1


def current_device() -> str:
    """Return "cpu"."""
    return "cpu"


def set_device(device: Any) -> None:
    """Choose the only CPU device."""


def synchronize(device: Any = None) -> None:
    """Return at once: operators finish before they return."""
