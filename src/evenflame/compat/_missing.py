"""The names that a program asked of `torch` and did not get.

Libraries catch the first error and raise a vaguer one later, so these are listed if the program dies.
"""

from __future__ import annotations

import sys
from types import FrameType, TracebackType

_MOST_SHOWN = 20
_asked: dict[str, str] = {}
"""Each name, with the place that last asked for it. The latest comes last."""


def lacks(name: str) -> str:
    """Note that `name` was asked for, and return the message for its error."""
    note(name)
    return f"evenflame lacks {name}. This program runs on evenflame, under the name torch"


def note(name: str) -> None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and _is_plumbing(frame):
        frame = frame.f_back
    _asked.pop(name, None)
    _asked[name] = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "evenflame"


def _is_plumbing(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("evenflame", "importlib", "_frozen_importlib")


def report() -> str:
    latest = list(_asked.items())[::-1]
    lines = ["", "This program ran on evenflame, and asked for names that it lacks. The latest is first:"]
    lines += [f"  {name}, at {place}" for name, place in latest[:_MOST_SHOWN]]
    if len(latest) > _MOST_SHOWN:
        lines.append(f"  and {len(latest) - _MOST_SHOWN} more")
    lines.append("Libraries also probe for names that they can do without, so these need not be the cause.")
    return "\n".join(lines)


def report_on_death() -> None:
    print_traceback = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        print_traceback(kind, error, traceback)
        is_interactive = hasattr(sys, "ps1")
        if _asked and issubclass(kind, Exception) and not is_interactive:
            print(report(), file=sys.stderr)

    sys.excepthook = excepthook
