"""Apple's GPU back end, which is never there."""

from evenflame.cuda import is_available

__all__ = ["is_available", "is_built"]

is_built = is_available
