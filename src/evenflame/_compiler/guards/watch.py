"""Note which code a call runs, and which of it has declared itself pure."""

from __future__ import annotations

import sys
import types
from typing import Any

from evenflame._core.purity import Purity, declarations

_DEPENDENCIES = ("numpy", "ml_dtypes", "llvmlite")
_CLEANING_UP = ("__del__", "remove", "_remove")


def is_ours(module_name: object) -> bool:
    return str(module_name).partition(".")[0] == "evenflame"


class CodeWatch:
    """A profile function."""

    def __init__(self) -> None:
        self.analysed: dict[types.CodeType, dict[str, Any]] = {}
        """Code that declares nothing, whoever wrote it, with its globals. A guard must find out what it can reach."""
        self.trusted: dict[types.CodeType, Purity] = {}
        """Code that is declared pure, and the code of evenflame's that it called."""
        self.entries: set[types.CodeType] = set()
        """The declared code that no `pure` function called. What runs beneath it varies, as caches fill."""
        self.helpers: set[types.CodeType] = set()
        """The standard library and our dependencies, where trusted code called them."""
        self.impure: list[str] = []
        self.is_ambiguous = False
        self._is_covered = [False]
        """For each frame on the stack: whether a `pure` function answers for what it calls."""

    def __call__(self, frame: types.FrameType, event: str, _: Any) -> None:
        if event == "call":
            self._is_covered.append(self._note(frame))
        elif event == "return" and len(self._is_covered) > 1:
            self._is_covered.pop()

    def _note(self, frame: types.FrameType) -> bool:
        code, is_covered = frame.f_code, self._is_covered[-1]
        purity = declarations.get(code)
        if purity is Purity.IMPURE:
            self.impure.append(code.co_name)
            return True
        if purity is not None:
            self.trusted[code] = purity
            if not is_covered:
                self.entries.add(code)
            return is_covered or purity is Purity.PURE
        module = str(frame.f_globals.get("__name__"))
        is_tuple_constructor = module.startswith("namedtuple_")
        if is_tuple_constructor or (is_ours(module) and (is_covered or code.co_name == "__del__")):
            self.trusted[code] = Purity.PURE
            return True
        package = module.partition(".")[0]
        is_library = package in sys.stdlib_module_names or package in _DEPENDENCIES
        # A weak container drops an entry whenever some object dies, which is no part of what the call computes.
        if (is_library and is_covered) or (package in ("weakref", "_weakrefset") and code.co_name in _CLEANING_UP):
            self.helpers.add(code)
            return True
        if self.analysed.setdefault(code, frame.f_globals) is not frame.f_globals:
            self.is_ambiguous = True
        return False
