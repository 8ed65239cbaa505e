"""The operators that make complex tensors, and take them apart."""

from __future__ import annotations

import math

from evenflame._core import dtypes
from evenflame._core.operators import function, operator
from evenflame._core.tensor import Tensor
from evenflame._ops.complex_numbers.formulas import Parts
from evenflame._ops.complex_numbers.views import AS_COMPLEX, AS_REAL, from_parts
from evenflame._ops.fusion import in_one_pass


@function
def view_as_real(input: Tensor) -> Tensor:
    """Return a real view with one more dimension, which holds the real and the imaginary part."""
    return AS_REAL(input)


@function
def view_as_complex(input: Tensor) -> Tensor:
    """Return a complex view of a real tensor whose last dimension holds the real and the imaginary part."""
    if input.storage_offset() % 2:
        raise RuntimeError(f"view_as_complex: the storage offset must be even, but got {input.storage_offset()}.")
    return AS_COMPLEX(input)


def _check_parts(name: str, first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype or not first.is_floating_point():
        raise RuntimeError(f"{name}: expected floats of one dtype, but got {first.dtype} and {second.dtype}.")


@function
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Return `real + imag * 1j`."""
    _check_parts("complex", real, imag)
    return from_parts(real, imag)


@function
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Return the complex numbers with these magnitudes and angles."""
    _check_parts("polar", abs, angle)
    return from_parts(abs * angle.cos(), abs * angle.sin())


@function
def real(input: Tensor) -> Tensor:
    """Return a view of the real parts."""
    return AS_REAL(input).select(-1, 0) if input.dtype.is_complex else input


@function
def imag(input: Tensor) -> Tensor:
    """Return a view of the imaginary parts."""
    if not input.dtype.is_complex:
        raise RuntimeError(f"imag: expected a complex tensor, but got {input.dtype}.")
    return AS_REAL(input).select(-1, 1)


@operator
def conj(input: Tensor) -> Tensor:
    """Return the complex conjugate, as a new tensor. A real tensor is returned as it is."""
    return from_parts(real(input), -imag(input)) if input.dtype.is_complex else input


@operator(in_place=True)
def conj_physical(input: Tensor) -> Tensor:
    """The same as `conj`."""
    return conj(input)


@operator(aliases=["resolve_neg"])
def resolve_conj(input: Tensor) -> Tensor:
    """Return `input`: conjugation and negation are never put off."""
    return input


@operator(aliases=["is_neg"])
def is_conj(input: Tensor) -> bool:
    """Return False: conjugation and negation are never put off."""
    return False


@operator
def isreal(input: Tensor) -> Tensor:
    """Return where the imaginary part is zero."""
    return imag(input) == 0 if input.dtype.is_complex else input.new_ones(input.shape, dtype=dtypes.bool)


@in_one_pass
def _real_angle(x: Tensor) -> Tensor:
    return x.masked_fill(x >= 0, 0).masked_fill(x < 0, math.pi)


@operator
def angle(input: Tensor) -> Tensor:
    """Return each element's angle in radians, from -pi to pi."""
    if input.dtype.is_complex:
        return Parts(real(input), imag(input)).angle()
    return _real_angle(input if input.is_floating_point() else input.to(dtypes.get_default_dtype()))
