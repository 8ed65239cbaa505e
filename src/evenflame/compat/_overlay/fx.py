"""There is no symbolic tracer, so marking a function as one of its leaves changes nothing."""

from typing import Any


def wrap(fn_or_name: Any) -> Any:
    return fn_or_name
