"""Keep Python's collector from walking the whole heap, again and again, while a graph's many objects are made."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 5000


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            age_new_objects()
            gc.enable()


def age_new_objects() -> None:
    """Move a new plan's objects to the oldest generation now. Else a later call would wait while they are walked."""
    if gc.get_count()[0] > _MANY_OBJECTS:
        gc.collect(1)
