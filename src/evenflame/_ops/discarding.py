"""Converting complex numbers to a real dtype.

As in PyTorch, a program that asks for this gets the real parts and a warning. An operator that converts its input on
the way to a result has no complex form, and its result would be wrong, so there the conversion is still refused.
"""

from __future__ import annotations

import sys
import warnings
from types import FrameType

from evenflame._core import dtypes
from evenflame._core.tensor import Tensor

# The conversions and assignments themselves, and whatever stands between an operator and its caller.
_PASSING_ON = (
    "evenflame._ops.conversion",
    "evenflame._ops.construction",
    "evenflame._ops.indexing",
    "evenflame._core.decompositions",
    "evenflame._core.devices",
    "evenflame._core.operator_object",
    "evenflame._core.overrides",
    "evenflame._core.tensor",
)


def real_part_if_asked(x: Tensor, dtype: dtypes.dtype) -> Tensor:
    """What to convert to `dtype` in place of the complex tensor `x`."""
    if dtype.is_complex or dtype is dtypes.bool:
        return x
    caller: FrameType | None = sys._getframe(1)
    level = 2
    while caller is not None and caller.f_globals.get("__name__") in _PASSING_ON:
        caller, level = caller.f_back, level + 1
    if caller is not None and str(caller.f_globals.get("__name__")).startswith("evenflame."):
        return x
    warnings.warn("Casting complex values to real discards the imaginary part.", UserWarning, stacklevel=level)
    return x.real
