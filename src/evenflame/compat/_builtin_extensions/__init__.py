"""Our own versions of the compiled extensions that torchvision and torchaudio load.

Each module has `OPERATORS`, a table from an operator's name to its function, or to None if it is not built.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

_MODULES = {
    ("torchvision", "_C"): "vision",
    ("torchvision", "image"): "images",
    ("torchaudio", "_torchaudio"): "audio",
    ("torchaudio", "libtorchaudio"): "audio",
}


def operators_replacing(library: Path) -> dict[str, Callable[..., Any] | None] | None:
    """The operators that stand for a shared library, if it is one of those that we replace."""
    for (package, name), module in _MODULES.items():
        if package in library.parts[-3:-1] and library.name.partition(".")[0] == name:
            return importlib.import_module(f"{__name__}.{module}").OPERATORS
    return None
