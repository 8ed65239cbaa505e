"""Find the line of the user's program that a call came from."""

from __future__ import annotations

import linecache
import os
import sys
from types import CodeType, FrameType

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def user_frame() -> tuple[FrameType, str]:
    """The innermost frame outside this package, and the name of what it called."""
    frame, called = sys._getframe(1), ""
    while is_ours(frame.f_code) and frame.f_back is not None:
        frame, called = frame.f_back, frame.f_code.co_name
    return frame, called


def user_line() -> str:
    frame, _ = user_frame()
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return f"{place} ({text})" if text else place
