"""Checkpoints, in PyTorch's formats."""

from evenflame.serialization._errors import CheckpointError
from evenflame.serialization._loading import default_restore_location, load
from evenflame.serialization._restricted import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from evenflame.serialization._saving import save

__all__ = [
    "CheckpointError",
    "add_safe_globals",
    "clear_safe_globals",
    "default_restore_location",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
]
