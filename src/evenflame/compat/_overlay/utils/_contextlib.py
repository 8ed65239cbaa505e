import contextlib
from typing import Self


class _DecoratorContextManager(contextlib.ContextDecorator):
    """Each call of a decorated function enters a context of its own, which `clone` makes."""

    def clone(self) -> Self:
        return type(self)()

    def _recreate_cm(self) -> Self:
        return self.clone()
