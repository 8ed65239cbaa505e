"""The FFT (mixed radix, or Bluestein), in float64. Vectors run across lines, so a line's arithmetic is its own.

A line is held as pairs of vectors: the real parts of one element of each lane's line, and then the imaginary parts.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    F64,
    I64,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    Variable,
    cases,
    constant,
    fma,
    kernel,
    loop,
    minimum,
    scratch,
    select,
    spans,
    subroutine,
    tasks,
    vector,
)
from evenflame._kernels.functions import sin_pi

_RADICES = (4, 2, 3, 5, 7)
_LONGEST_IN_VECTORS = 1 << 14


class _Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: _Complex) -> _Complex:
        (a, b), (c, d) = self, other
        return _Complex(fma(a, c, -b * d), fma(a, d, b * c))

    def conjugate(self) -> _Complex:
        return _Complex(self.real, 0 - self.imag)

    def turned_back(self) -> _Complex:
        """Times -i."""
        return _Complex(self.imag, -self.real)


def _load(line: Pointer, at: Value, lanes: int = 1) -> _Complex:
    return _Complex(line[Span(2 * at * lanes, lanes)], line[Span((2 * at + 1) * lanes, lanes)])


def _store(line: Pointer, at: Value, z: _Complex, lanes: int) -> None:
    line[Span(2 * at * lanes, lanes)], line[Span((2 * at + 1) * lanes, lanes)] = z


def _radices(length: int) -> list[int] | None:
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


@kernel
def _fill_roots(roots: Pointer, length: Value, *, chirp: bool) -> None:
    """`exp(-2 pi i k / length)`, or Bluestein's `exp(-pi i k^2 / length)`. The angle is reduced in integers."""
    for span in spans(length, lanes=4):
        k = span.indices
        half_turns = ((k * k) % (2 * length) if chirp else 2 * k).to(F64) / length.to(F64)
        roots.scatter(2 * k, sin_pi(0.5 - half_turns), span.mask)
        roots.scatter(2 * k + 1, -sin_pi(half_turns), span.mask)


def _butterfly(x: list[_Complex], roots: Pointer, step: Value) -> list[_Complex]:
    """A short transform. `step` leads from one of its roots to the next."""
    if (radix := len(x)) == 2:
        return [x[0].plus(x[1]), x[0].minus(x[1])]
    if radix == 4:
        a, b, c, d = x[0].plus(x[2]), x[0].minus(x[2]), x[1].plus(x[3]), x[1].minus(x[3]).turned_back()
        return [a.plus(c), b.plus(d), a.minus(c), b.minus(d)]
    half = range(1, radix // 2 + 1)
    sums, differences = ({j: join(x[j], x[-j]) for j in half} for join in (_Complex.plus, _Complex.minus))
    results = list(x)
    for k in half:
        results[0] = results[0].plus(sums[k])
        even, odd = x[0], _Complex(x[0].real.like(0), x[0].real.like(0))
        for j in half:
            cosine, sine = _load(roots, j * k % radix * step)
            even = _Complex(fma(cosine, sums[j].real, even.real), fma(cosine, sums[j].imag, even.imag))
            odd = _Complex(fma(sine, differences[j].real, odd.real), fma(sine, differences[j].imag, odd.imag))
        results[k], results[-k] = even.minus(odd.turned_back()), even.plus(odd.turned_back())
    return results


class _Passes(NamedTuple):
    length: Any
    roots: Any
    radices: Any
    total: Any


@subroutine
def _transform(line: Pointer, spare: Pointer, passes: _Passes, *, lanes: int) -> None:
    """Stockham's passes, which go to and fro between two arrays and need no reordering."""
    stride, left = Variable(1), Variable(passes.length)
    for done in loop(passes.total):
        flips = (done & 1) * (2 * lanes * passes.length)
        source, target = line + flips, spare + -flips
        for radix in cases(passes.radices[done], _RADICES):
            s, m = stride.value, left.value // radix
            for p in loop(m):
                twiddles = [_load(passes.roots, j * p * s) for j in range(1, radix)]
                for q in loop(s):
                    first, *others = _butterfly(
                        [_load(source, q + s * (p + j * m), lanes) for j in range(radix)], passes.roots, s * m
                    )
                    for j, z in enumerate([first, *map(_Complex.times, others, twiddles)]):
                        _store(target, q + s * (radix * p + j), z, lanes)
            stride.value, left.value = s * radix, m
    for at in loop((passes.total & 1) * passes.length):
        _store(line, at, _load(spare, at, lanes), lanes)


class _Lines(NamedTuple):
    """Strided lines, of `length` elements each."""

    data: Any
    length: Any
    line_stride: Any
    stride: Any
    is_complex: Any


class _Chirp(NamedTuple):
    factors: Any
    spectrum: Any


@kernel
def _fourier(
    x: _Lines,
    out: _Lines,
    count: Value,
    passes: _Passes,
    chirp: _Chirp | None,
    sign: Value,
    scale: Value,
    *,
    lanes: int,
) -> None:
    """An inverse transform, which has `sign` -1, is the conjugate of the transform of the conjugate."""
    line, spare = scratch(F64), scratch(F64) + 2 * lanes * passes.length
    zero = constant(0, F64, lanes)
    for task in tasks():
        # Spare lanes repeat the last line.
        numbers = minimum(vector(range(lanes), I64) + task * lanes, count - 1)

        def read(offset: Value) -> Value:
            places = numbers * x.line_stride + offset  # noqa: B023
            return (x.data.gather(places) if lanes > 1 else x.data[places]).to(F64)

        for at in loop(x.length):
            imag = select(x.is_complex != 0, sign * read(at * x.stride + x.is_complex), 0)
            z = _Complex(read(at * x.stride), imag)
            _store(line, at, z if chirp is None else z.times(_load(chirp.factors, at)), lanes)
        for at in loop(x.length, passes.length):
            _store(line, at, _Complex(zero, zero), lanes)
        _transform(line, spare, passes, lanes=lanes)
        if chirp is not None:
            for at in loop(passes.length):
                _store(line, at, _load(line, at, lanes).times(_load(chirp.spectrum, at)).conjugate(), lanes)
            _transform(line, spare, passes, lanes=lanes)
        for at in loop(out.length):
            z = _load(line, at, lanes)
            z = z if chirp is None else z.conjugate().times(_load(chirp.factors, at))
            # Where there is no room for the imaginary part, the real one overwrites it.
            for offset, part in ((out.is_complex, z.imag * sign), (0, z.real)):
                places, value = numbers * out.line_stride + (at * out.stride + offset), fma(part, scale, 0)
                if lanes > 1:
                    out.data.scatter(places, value)
                else:
                    out.data[places] = value


@kernel
def _chirp_spectrum(spectrum: Pointer, factors: Pointer, length: Value, passes: _Passes) -> None:
    line, size = scratch(F64), passes.length
    for at in loop(size):
        distance = minimum(at, size - at)
        z = _load(factors, minimum(distance, length - 1)).conjugate()
        _store(line, at, _Complex(*(select(distance < length, part, 0) for part in z)), 1)
    _transform(line, line + 2 * size, passes, lanes=1)
    for at in loop(2 * size):
        spectrum[at] = line[at] / size.to(F64)


def _roots(plan: Plan, length: int, *, chirp: bool) -> Buffer:
    roots = plan.temporary(F64, (length, 2))
    plan.launch(_fill_roots(roots, length, chirp=chirp))
    return roots


def fourier(plan: Plan, x: Buffer, out: Buffer, length: int, *, inverse: bool, scale: float) -> None:
    """Transform contiguous lines of shape (..., elements, 1 or 2 parts), cut or padded with zeros to `length`.

    A length with a prime factor above 7 becomes a convolution, by Bluestein's method.
    """
    size = length if _radices(length) is not None else 1 << (2 * length - 2).bit_length()
    radices = _radices(size) or []
    passes = _Passes(size, _roots(plan, size, chirp=False), plan.table([*radices, 0]), len(radices))
    chirp = None
    if size != length:
        chirp = _Chirp(_roots(plan, length, chirp=True), plan.temporary(F64, (size, 2)))
        plan.launch(_chirp_spectrum(chirp.spectrum, chirp.factors, length, passes), scratch=4 * size * F64.size)

    def lines(buffer: Buffer) -> _Lines:
        elements, parts = buffer.shape[-2:]
        return _Lines(buffer, min(elements, length), elements * parts, parts, parts - 1)

    count = math.prod(out.shape[:-2])
    lanes = plan.target.lanes(F64) if count > 2 and size <= _LONGEST_IN_VECTORS else 1
    call = _fourier(lines(x), lines(out), count, passes, chirp, -1.0 if inverse else 1.0, float(scale), lanes=lanes)
    plan.launch(
        call, tasks=-(-count // lanes), cost=size * (30 + 8 * len(radices)), scratch=4 * size * lanes * F64.size
    )
