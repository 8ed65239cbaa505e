"""Old pickles of compiled models call `Compiled` by this path, with the `backend=` argument as the user gave it."""

from evenflame.compiler._compile import compiled_for as Compiled

__all__ = ["Compiled"]
