"""Find the line of the user's program that a call came from."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(os.path.abspath(__file__)).parents[2]) + os.sep
_OPERATORS = (_PACKAGE + "_ops", _PACKAGE + os.path.join("_core", "tensor.py"))


def _our_frames() -> Iterator[FrameType]:
    """From the innermost outwards, ending with the first that is the user's."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
        yield frame
        frame = frame.f_back
    yield frame


def running_operator() -> str:
    """The name of the outermost operator or tensor method that is running."""
    names = [x.f_code.co_name for x in _our_frames() if x.f_code.co_filename.startswith(_OPERATORS)]
    return names[-1].strip("_") if names else "something"


def is_running(name: str) -> bool:
    """Whether a function of ours by this name lies between the user's code and the caller."""
    return any(x.f_code.co_name == name for x in list(_our_frames())[:-1])


def user_line() -> str:
    *_, frame = _our_frames()
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return f"{place} ({text})" if text else place
