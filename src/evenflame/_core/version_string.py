"""The type of `torch.__version__`, which checkpoints often record."""

from __future__ import annotations

import re
from typing import Any


def _release(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    numbers = re.match(r"[\d.]*", text)[0].split(".")  # type: ignore[index]
    return (*(int(number) for number in numbers if number), 0, 0, 0)[:3]


class TorchVersion(str):
    """A string that is ordered as a version, against strings and tuples."""

    __slots__ = ()

    def __lt__(self, other: Any) -> bool:
        return _release(self) < _release(other)

    def __le__(self, other: Any) -> bool:
        return _release(self) <= _release(other)

    def __gt__(self, other: Any) -> bool:
        return _release(self) > _release(other)

    def __ge__(self, other: Any) -> bool:
        return _release(self) >= _release(other)
