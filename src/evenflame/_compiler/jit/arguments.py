"""What a compiled call can tell of its arguments."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from evenflame._core.tensor import Tensor

_MOST_ITEMS = 1024


def tensors_within(x: object, depth: int = 6) -> Iterator[Tensor]:
    """The tensors that are easily found in anything but a module or function."""
    if isinstance(x, Tensor):
        yield x
    elif depth and isinstance(x, tuple | list | dict):
        for item in islice(x.values() if isinstance(x, dict) else x, _MOST_ITEMS):
            yield from tensors_within(item, depth - 1)
    elif depth and not callable(x) and type(attributes := getattr(x, "__dict__", None)) is dict:
        yield from tensors_within(attributes, depth - 1)
