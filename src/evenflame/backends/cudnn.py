"""cuDNN's switches. Programs may set them, and nothing reads them."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from evenflame.cuda import is_available

__all__ = ["allow_tf32", "benchmark", "conv", "deterministic", "enabled", "flags", "is_available", "rnn", "version"]

enabled = allow_tf32 = True
benchmark = deterministic = False
conv, rnn = SimpleNamespace(fp32_precision="tf32"), SimpleNamespace(fp32_precision="tf32")


def version() -> None:
    """Return None: there is no cuDNN."""


@contextlib.contextmanager
def flags(*settings: Any, **named_settings: Any) -> Iterator[None]:
    """Set the switches for a block, to no effect."""
    yield
