"""The plans of the calls that have been made, bounded by their number and by their bytes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evenflame._core.drafts import families

if TYPE_CHECKING:
    from evenflame._core.execution import Runner

_MOST_RUNNERS = 8192
MOST_SHORTCUTS = 2 * _MOST_RUNNERS
_MOST_TABLE_BYTES = 32 << 20


class RunnerCache(dict[tuple[Any, ...], "Runner"]):
    """When it is full it starts again, which costs the calls in use one more planning among thousands."""

    def __init__(self) -> None:
        self.shortcuts: dict[bytes, Any] = {}
        """What generated code needs to repeat a call. See `shortcuts`."""
        self.templates: dict[bytes, Any] = {}
        """What it needs to make a shortcut for a new size. See `template_entry`."""
        self.decompositions: dict[bytes, Any] = {}
        """The same for operators' calls. See `decompositions`."""
        self.logged: dict[bytes, Any] = {}
        """The same for the calls that a compiled function logs."""
        self._table_bytes = self._largest_tables = 0

    def add(self, key: tuple[Any, ...], runner: Runner) -> None:
        if len(self) >= _MOST_RUNNERS or len(self.shortcuts) >= MOST_SHORTCUTS:
            self._start_again()
        self[key] = runner

    def add_decomposition(self, key: bytes, decomposition: Any) -> None:
        if len(self.decompositions) >= _MOST_RUNNERS:
            self.decompositions.clear()
        self.decompositions[key] = decomposition

    def count_tables(self, size: int) -> None:
        """A plan has been made with `size` bytes of tables, such as an interpolation's weights."""
        self._table_bytes += size
        self._largest_tables = max(self._largest_tables, size)
        # A few plans must fit however large they are, or a model that has them would plan on every call.
        if self._table_bytes > max(_MOST_TABLE_BYTES, 8 * self._largest_tables):
            self._start_again()

    def clear(self) -> None:
        """Forget all plans, because something that planning depends on has changed."""
        families.clear()
        self.templates.clear()
        self._start_again()

    def _start_again(self) -> None:
        self._table_bytes = self._largest_tables = 0
        self.shortcuts.clear()
        self.logged.clear()
        self.decompositions.clear()
        super().clear()
