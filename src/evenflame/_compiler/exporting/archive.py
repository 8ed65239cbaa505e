"""Old pickles of exported programs call this function by this path."""

from evenflame._compiler.export.archive import from_bytes

__all__ = ["from_bytes"]
