"""Labels for PyTorch's profiler, which never runs. `compiler.profile` is ours."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def record_function(name: str, args: str | None = None) -> Iterator[None]:
    yield


def kineto_available() -> bool:
    return False
