"""What `explain` collects from the compiled code that its thread runs."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evenflame._compiler.runtime.executable import Runnable


class _Watching(threading.local):
    def __init__(self) -> None:
        self.executables: list[Runnable] | None = None
        self.breaks: list[tuple[str, str]] | None = None
        self.elsewhere: dict[str, list[str]] = {}
        """What each engine ran outside any graph."""
        self.names: dict[int, str] = {}
        """From the id of a storage to the name of its parameter or buffer."""


watching = _Watching()
