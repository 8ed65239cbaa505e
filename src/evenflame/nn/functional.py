"""The layers' computations, as functions without state."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from evenflame._ops.products.matrices import linear
from evenflame._ops.reductions.norms import normalize

if not _TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]
