"""Keep Python's collector from walking the whole heap, again and again, while a graph's many objects are made."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 5000

_last_put_off = -1
"""How many full collections had run when the next was last put off."""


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
        _put_off_full_collection()


def _put_off_full_collection() -> None:
    """So many new old objects make a full collection due, and it would stall a later call for tens of milliseconds.

    It is put off only once until it has run, so a program that keeps making plans still has its garbage collected.
    """
    global _last_put_off
    count = gc.get_stats()[-1]["collections"]
    if count != _last_put_off and not gc.get_freeze_count():  # Objects that the program has frozen must stay so.
        _last_put_off = count
        # Together these move nothing, but restart the count towards a full collection.
        gc.freeze()
        gc.unfreeze()
