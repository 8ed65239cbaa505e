"""The numeric limits of each element type."""

from __future__ import annotations

import math

from evenflame._core import dtypes

_MANTISSA_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23, dtypes.float64: 52}
_RESOLUTION = {dtypes.float16: 1e-3, dtypes.bfloat16: 1e-2, dtypes.float32: 1e-6, dtypes.float64: 1e-15}


class _Limits:
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class finfo(_Limits):
    """The limits of a floating-point type."""

    def __init__(self, type: dtypes.dtype | None = None) -> None:
        chosen = dtypes.as_dtype(type).to_real()
        if not chosen.is_floating_point:
            raise TypeError(f"finfo: {chosen} is not a floating-point type. Use iinfo for integers.")
        self.bits = 8 * chosen.itemsize
        self.eps = math.ldexp(1, -_MANTISSA_BITS[chosen])
        highest_exponent = (1 << self.bits - _MANTISSA_BITS[chosen] - 2) - 1
        self.max = math.ldexp(2 - self.eps, highest_exponent)
        self.min = -self.max
        self.tiny = self.smallest_normal = math.ldexp(1, 1 - highest_exponent)
        self.resolution = _RESOLUTION[chosen]
        self.dtype = chosen._name


class iinfo(_Limits):
    """The limits of an integer type."""

    def __init__(self, type: dtypes.dtype) -> None:
        chosen = dtypes.as_dtype(type)
        if chosen._has_gradient or chosen is dtypes.bool:
            raise TypeError(f"iinfo: {chosen} is not an integer type. Use finfo for floats.")
        self.bits = 8 * chosen.itemsize
        self.min, self.max = int(chosen._scalar.lowest), int(chosen._scalar.highest)
        self.dtype = chosen._name
