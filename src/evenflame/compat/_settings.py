"""The settings of PyTorch's compiler. Programs change them, and here none has an effect."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def patched(settings: dict[str, Any], changes: Any = None, value: Any = None, /, **more: Any) -> Iterator[None]:
    """`config.patch`, which takes a name and a value, a dict, or keywords. It is a context and a decorator."""
    changes = ({changes: value} if isinstance(changes, str) else dict(changes or {})) | more
    before = {name: settings[name] for name in changes if name in settings}
    settings.update(changes)
    try:
        yield
    finally:
        for name in changes:
            settings.pop(name, None)
        settings.update(before)
