"""The named tuples that operators return."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from evenflame._ops import return_types as _defined
from evenflame._ops.return_types import *  # noqa: F403

if not _TYPE_CHECKING:
    __all__ = [name for name, value in vars(_defined).items() if hasattr(value, "_fields") and name[0] != "_"]
