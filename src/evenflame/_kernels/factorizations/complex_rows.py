"""Complex float64 numbers in a kernel, and rows of them with the real and imaginary parts apart."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from evenflame._codegen.builder import Pointer, Value, fma, loop, maximum, select, sqrt, subroutine
from evenflame._codegen.records import record
from evenflame._kernels.factorizations.rows import dot, magnitude, subtract_multiple


class Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: Complex) -> Complex:
        (a, b), (c, d) = self, other
        return Complex(fma(a, c, -b * d), fma(a, d, b * c))

    def over(self, other: Complex) -> Complex:
        unit = other.divided(other.size())  # Its square can neither overflow nor vanish.
        return self.times(unit.conjugate()).divided(unit.square_size() * other.size())

    def scaled(self, factor: Value | float) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def divided(self, divisor: Value) -> Complex:
        return Complex(self.real / divisor, self.imag / divisor)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def size(self) -> Value:
        """Within a factor of 1.5 of the absolute value."""
        return abs(self.real) + abs(self.imag)

    def square_size(self) -> Value:
        return fma(self.real, self.real, self.imag * self.imag)

    def root(self) -> Complex:
        """The square root, of a number that is not huge. That of a negative one has a positive imaginary part."""
        unit = self.divided(size := select(self.size() == 0, 1, self.size()))
        larger = sqrt(0.5 * (size * sqrt(unit.square_size()) + abs(self.real)))
        smaller = select(larger == 0, 0, abs(self.imag) / (2 * larger))
        imag = select(self.real < 0, larger, smaller)
        return Complex(select(self.real < 0, smaller, larger), select(self.imag < 0, -imag, imag))


@record
class Planes:
    real: Pointer
    imag: Pointer

    def __iter__(self) -> Iterator[Pointer]:
        return iter((self.real, self.imag))

    def __getitem__(self, at: Value | int) -> Complex:
        return Complex(self.real[at], self.imag[at])

    def __setitem__(self, at: Value | int, value: Complex) -> None:
        self.real[at], self.imag[at] = value

    def moved(self, offset: Value | int) -> Planes:
        return Planes(self.real + offset, self.imag + offset)

    def magnitude(self, length: Value) -> Value:
        real, imag = (magnitude(plane, length, if_zero=0) for plane in self)
        return select(maximum(real, imag) == 0, 1, maximum(real, imag))

    def dot(self, other: Planes, length: Value) -> Complex:
        (a, b), (c, d) = self, other
        return Complex(dot(a, c, length) - dot(b, d, length), dot(a, d, length) + dot(b, c, length))

    def add_multiple(self, factor: Complex, other: Planes, length: Value) -> None:
        subtract_multiple(self.real, -factor.real, other.real, length)
        subtract_multiple(self.real, factor.imag, other.imag, length)
        subtract_multiple(self.imag, -factor.real, other.imag, length)
        subtract_multiple(self.imag, -factor.imag, other.real, length)


@subroutine
def mix(
    real: Pointer,
    imag: Pointer,
    apart: Value,
    step: Value,
    count: Value,
    c_real: Value,
    c_imag: Value,
    s_real: Value,
    s_imag: Value,
) -> None:
    """Multiply each of `count` pairs, whose two elements are `apart`, by the unitary `[[c, -conj s], [s, conj c]]`."""
    x, c, s = Planes(real, imag), Complex(c_real, c_imag), Complex(s_real, s_imag)
    for at in loop(0, count * step, step):
        u, v = x[at], x[at + apart]
        x[at], x[at + apart] = u.times(c).plus(v.times(s)), v.times(c.conjugate()).minus(u.times(s.conjugate()))
