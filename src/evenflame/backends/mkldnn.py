"""Whether convolutions of ordinary tensors run on oneDNN. Unlike in PyTorch, `enabled` starts as False."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Iterator

from evenflame._backends.onednn import eager as _eager
from evenflame._backends.onednn.library import library as _library

__all__ = ["enabled", "flags", "is_available"]

enabled: bool


def is_available() -> bool:
    """Return whether oneDNN 3 is installed."""
    try:
        _library()
    except ImportError:
        return False
    return True


@contextlib.contextmanager
def flags(
    enabled: bool = False, deterministic: bool = False, allow_tf32: bool = True, fp32_precision: str = "none"
) -> Iterator[None]:
    """Set `enabled` for a block. `deterministic` keeps our own kernels. Nothing computes in less than float32."""
    before = _eager.is_enabled()
    _eager.set_enabled(enabled and not deterministic)
    try:
        yield
    finally:
        _eager.set_enabled(before)


class _Module(types.ModuleType):
    enabled = property(lambda _: _eager.is_enabled(), lambda _, value: _eager.set_enabled(value))


sys.modules[__name__].__class__ = _Module
