"""Element types, and how they combine."""

from __future__ import annotations

import builtins
import functools
from typing import Any

import numpy as np

from evenflame._codegen import scalars
from evenflame._codegen.forking import cached_property
from evenflame._codegen.scalars import Scalar
from evenflame._core.purity import pure


@pure
class dtype:
    """The type of a tensor's elements."""

    __module__ = "evenflame"

    def __init__(self, scalar: Scalar) -> None:
        self._scalar, self._name = scalar, scalar.name
        self._category = {"bool": 0, "float": 2, "complex": 3}.get(scalar.kind, 1)
        self.itemsize = scalar.size
        self.is_floating_point = scalar.is_float
        self.is_signed = scalar.kind in ("signed", "float", "complex")
        self.is_complex = scalar.kind == "complex"
        self._has_gradient = self.is_floating_point or self.is_complex
        BY_NAME[scalar.name] = self

    @cached_property
    def _numpy(self) -> np.dtype[Any]:
        if self is bfloat16:
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self._name)

    def to_real(self) -> dtype:
        """Return the type of a complex type's parts. Any other is returned as it is."""
        return BY_NAME[f"float{4 * self.itemsize}"] if self.is_complex else self

    def to_complex(self) -> dtype:
        """Return the smallest complex type that holds this one."""
        if not self._has_gradient:
            raise RuntimeError(f"{self} has no complex counterpart.")
        return complex128 if self.to_real() is float64 else complex64

    def __repr__(self) -> str:
        # Libraries parse this text, so it is PyTorch's.
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


BY_NAME: dict[str, dtype] = {}

bool = dtype(scalars.BOOL)
uint8 = dtype(scalars.U8)
uint16 = dtype(scalars.U16)
uint32 = dtype(scalars.U32)
uint64 = dtype(scalars.U64)
int8 = dtype(scalars.I8)
int16 = dtype(scalars.I16)
int32 = dtype(scalars.I32)
int64 = dtype(scalars.I64)
float16 = dtype(scalars.F16)
bfloat16 = dtype(scalars.BF16)
float32 = dtype(scalars.F32)
float64 = dtype(scalars.F64)
complex64 = dtype(scalars.C64)
complex128 = dtype(scalars.C128)

OF_PYTHON_TYPE: dict[type, dtype] = {builtins.bool: bool, int: int64, float: float64, complex: complex128}

_default = float32
default_dtype_listeners: list[Any] = []
"""Called when the default changes, by whatever has cached a result of it."""


@pure
def get_default_dtype() -> dtype:
    """Return the type that Python floats become."""
    return _default


def set_default_dtype(d: dtype, /) -> None:
    """Set the type that Python floats become."""
    global _default
    if not isinstance(d, dtype) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: only floating-point types can be the default, but got {d!r}.")
    _default = d
    for listener in default_dtype_listeners:
        listener()


def default_of_kind(widest: dtype) -> dtype:
    """The type that a Python number becomes, given the one that holds it exactly."""
    return _default.to_complex() if widest.is_complex else _default if widest.is_floating_point else widest


def as_dtype(given: Any, default: dtype | None = None) -> dtype:
    """Read a `dtype=` argument. None means `default`, or else the default floating-point type."""
    if isinstance(given, dtype):
        return given
    if given is None:
        return default or _default
    if isinstance(given, type) and given in OF_PYTHON_TYPE:
        return OF_PYTHON_TYPE[given]
    raise TypeError(f"dtype must be an evenflame dtype such as float32, but got {given!r}.")


@functools.lru_cache(maxsize=64)
def from_numpy_dtype(numpy_dtype: np.dtype[Any]) -> dtype:
    if numpy_dtype.name not in BY_NAME:
        raise TypeError(f"cannot make a tensor from NumPy type {numpy_dtype}. The types are: {', '.join(BY_NAME)}.")
    return BY_NAME[numpy_dtype.name]


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """Return the smallest type of the higher category that holds both."""
    if type1 is type2:
        return type1
    low, high = sorted((type1, type2), key=lambda d: (d._category, d.itemsize, d.is_signed))
    if high.is_complex:
        return complex128 if low is float64 else high
    if low._category < high._category:
        return high
    if high.is_floating_point:
        return high if low.itemsize < high.itemsize else float32
    if any(not d.is_signed and d.itemsize > 1 for d in (low, high)):
        raise RuntimeError(f"promote_types: {type1} and {type2} have no common type. Convert one with .to().")
    return int16 if high is int8 else high


def can_cast(from_: dtype, to: dtype) -> builtins.bool:
    """Return whether a result may be stored as `to`: floats do not fit integers, nor numbers bools."""
    return from_._category <= to._category


def at_least_float32(given: dtype) -> dtype:
    """The type that arithmetic on `given` happens in."""
    return float32 if given in (float16, bfloat16) else given
