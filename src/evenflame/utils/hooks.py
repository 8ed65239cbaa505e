"""What registering a hook returns."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from evenflame._core.graph import RemovableHandle

__all__ = ["RemovableHandle"]


def _add_hook(
    table: OrderedDict[int, Any], hook: Any, prepend: bool = False, *flags: tuple[dict[int, bool], bool]
) -> RemovableHandle:
    """Each of `flags` is a further table, and whether to list the hook's id in it."""
    chosen = [flagged for flagged, wanted in flags if wanted]
    handle = RemovableHandle(table, hook, extra_dict=chosen)
    table.move_to_end(handle.id, last=not prepend)
    for flagged in chosen:
        flagged[handle.id] = True
    return handle
