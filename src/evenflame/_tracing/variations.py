"""What `verify` changes inside the program's process, to bring out a dependence that chance might hide."""

from __future__ import annotations

import atexit
import ctypes
import json
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

_VARIABLE = "EVENFLAME_VARIATION"
_HEAD_START, _MOST_THREADS_DELAYED = 0.03, 8
_TP_ITER, _WORDS_IN_A_TYPE = 62, 48
"""The number that `PyType_GetSlot` knows a type's `__iter__` by, and how far into the type to look for it."""


class Variation(NamedTuple):
    unset_byte: int = 0xFF
    """What uninitialised memory holds. This one is NaN in every floating-point type."""
    reverses_sets: bool = False
    thread_order: int = 0
    """1 makes new threads begin in the order that they were started, -1 in reverse, and 0 leaves that to the system."""

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(self)}

    @staticmethod
    def from_environment() -> Variation | None:
        """The variable is removed, so that the program's own children do not see it."""
        text = os.environ.pop(_VARIABLE, None)
        return None if text is None else Variation(*json.loads(text))

    def delay_thread(self, number: int) -> None:
        if self.thread_order:
            time.sleep(_HEAD_START * (1 + (self.thread_order * number) % _MOST_THREADS_DELAYED))


def _has_fixed_hash(x: Any) -> bool:
    return all(map(_has_fixed_hash, x)) if isinstance(x, tuple) else isinstance(x, (int, float))


def reverse_sets() -> None:
    """From now on, iterate backwards over every set whose order Python leaves to chance.

    Another hash seed leaves a set of two strings in the same order half of the time, and this never does. The types are
    built in, so their slots are replaced in memory. `set.__iter__` keeps a pointer to the original.
    """
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    for kind in (set, frozenset):

        @ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
        def iterate(items: Any, original: Any = kind.__iter__) -> Iterator[Any]:
            listed = list(original(items))
            return iter(listed) if all(map(_has_fixed_hash, listed)) else reversed(listed)

        words, original = (ctypes.c_size_t * _WORDS_IN_A_TYPE).from_address(id(kind)), get_slot(kind, _TP_ITER)
        at = list(words).index(original)
        # Subclasses that are defined later find the original through `__iter__`, so only these two need restoring.
        atexit.register(lambda words, at, original, _: words.__setitem__(at, original), words, at, original, iterate)
        words[at] = ctypes.cast(iterate, ctypes.c_void_p).value or original
