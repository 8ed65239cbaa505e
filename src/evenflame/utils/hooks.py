"""What registering a hook returns."""

from evenflame._core.graph import RemovableHandle

__all__ = ["RemovableHandle"]
