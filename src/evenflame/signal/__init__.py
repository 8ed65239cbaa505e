"""Signal processing."""

from evenflame.signal import windows

__all__ = ["windows"]
