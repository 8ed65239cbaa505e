"""The parts of a tensor's text, for libraries that print tensors their own way."""

from typing import Any

from evenflame._ops import printing
from evenflame._ops.printing import _values_text as _tensor_str

__all__ = ["_tensor_str"]


class _Options:
    def __getattr__(self, name: str) -> Any:
        return getattr(printing._style, name)


PRINT_OPTS = _Options()
