"""Types for annotations."""

import os
from typing import IO

from evenflame import Size, device, dtype
from evenflame._core.tensor import Number

__all__ = ["Device", "FileLike", "Number"]

_device, _dtype, _size = device, dtype, Size | list[int] | tuple[int, ...]
Device = device | str | int | None
FileLike = str | os.PathLike[str] | IO[bytes]
