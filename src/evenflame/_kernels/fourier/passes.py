"""Stockham's passes, which go to and fro between two arrays and need no reordering."""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    F64,
    I32,
    Plan,
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    as_value,
    branches,
    cases,
    first_lanes,
    fma,
    kernel,
    loop,
    minimum,
    round_up,
    spans,
    split_index,
    subroutine,
    target,
    task_range,
    when,
)
from evenflame._kernels.functions import sin_pi

_RADICES = (4, 2, 3, 5, 7)
_PAGE_ELEMENTS = 1024
_STAGGER = 80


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

    def conjugate(self) -> Complex:
        return Complex(self.real, 0 - self.imag)

    def turned_back(self) -> Complex:
        """Times -i."""
        return Complex(self.imag, -self.real)


class Planes:
    """An array of complex numbers whose imaginary parts lie `gap` after the real ones."""

    def __init__(self, start: Pointer, gap: Value) -> None:
        self.real, self.imag, self.gap = start, start + gap, gap

    def __getitem__(self, where: Span | Value | int) -> Complex:
        return Complex(self.real[where], self.imag[where])

    def __setitem__(self, where: Span | Value | int, z: Complex) -> None:
        self.real[where], self.imag[where] = z


def plane_size(elements: int) -> int:
    """Room for that many, such that the same places of several planes fall in different sets of the cache."""
    return round_up(elements, _PAGE_ELEMENTS) + _STAGGER


def radices_of(length: int) -> list[int] | None:
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


class Roots(NamedTuple):
    """A kernel argument: a table of complex numbers."""

    data: Any
    count: Any

    def planes(self) -> Planes:
        return Planes(self.data, self.count)


@kernel
def _fill_roots(roots: Roots, length: Value, *, chirp: bool) -> None:
    for span in spans(*task_range(), lanes=target().lanes(F64)):
        k = span.indices
        half_turns = ((k * k) % (2 * length) if chirp else 2 * k).to(F64) / length.to(F64)
        roots.planes()[span] = Complex(sin_pi(0.5 - half_turns), -sin_pi(half_turns))


def roots_of(plan: Plan, element: Scalar, length: int, count: int, *, chirp: bool = False) -> Roots:
    """`exp(-2 pi i k / length)`, or Bluestein's `exp(-pi i k^2 / length)`. The angle is reduced in integers."""
    roots = Roots(plan.temporary(element, (2, count)), count)
    plan.launch(_fill_roots(roots, length, chirp=chirp), tasks=count, cost=4)
    return roots


def _butterfly(x: list[Complex], roots: Planes, step: Value) -> list[Complex]:
    """A short transform. `step` leads from one of its roots to the next."""
    if (radix := len(x)) == 2:
        return [x[0].plus(x[1]), x[0].minus(x[1])]
    if radix == 4:
        a, b, c, d = x[0].plus(x[2]), x[0].minus(x[2]), x[1].plus(x[3]), x[1].minus(x[3]).turned_back()
        return [a.plus(c), b.plus(d), a.minus(c), b.minus(d)]
    half = range(1, radix // 2 + 1)
    sums, differences = ({j: join(x[j], x[-j]) for j in half} for join in (Complex.plus, Complex.minus))
    results = list(x)
    for k in half:
        results[0] = results[0].plus(sums[k])
        even, odd = x[0], Complex(x[0].real.like(0), x[0].real.like(0))
        for j in half:
            cosine, sine = roots[j * k % radix * step]
            even = Complex(fma(cosine, sums[j].real, even.real), fma(cosine, sums[j].imag, even.imag))
            odd = Complex(fma(sine, differences[j].real, odd.real), fma(sine, differences[j].imag, odd.imag))
        results[k], results[-k] = even.minus(odd.turned_back()), even.plus(odd.turned_back())
    return results


class Passes(NamedTuple):
    """A kernel argument."""

    length: Any
    roots: Any
    radices: Any
    total: Any

    @staticmethod
    def of(plan: Plan, element: Scalar, length: int) -> Passes:
        radices = radices_of(length) or []
        return Passes(length, roots_of(plan, element, length, length), plan.table([*radices, 0]), len(radices))


def _pass(source: Planes, destination: Planes, roots: Planes, radix: int, s: Value, m: Value, width: int) -> None:
    """`m` groups of butterflies. The `s * width` of a group lie side by side, and share their twiddle factors."""
    lanes, run = target().lanes(source.real.element), s * width

    def butterflies(span: Span, p: Value, twiddles: list[Complex]) -> None:
        first, *others = _butterfly([source[span + run * (p + j * m)] for j in range(radix)], roots, s * m)
        for j, z in enumerate([first, *map(Complex.times, others, twiddles)]):
            destination[span + run * (radix * p + j)] = z

    for p in loop(m):
        twiddles = [roots[j * p * s] for j in range(1, radix)]
        if width == lanes:
            for q in loop(0, run, lanes):
                butterflies(Span(q, lanes), p, twiddles)
        else:
            for span in spans(run, lanes=lanes):
                butterflies(span, p, twiddles)


def _early_pass(source: Planes, destination: Planes, roots: Planes, radix: int, s: Value, m: Value) -> None:
    """`_pass` for a single line whose groups are shorter than a vector, so that a vector holds several of them."""
    lanes = target().lanes(source.real.element)
    groups, lane = split_index(as_value(lanes), s)[0], Span(0, lanes).indices.to(I32)
    group_start = split_index(lane, s.to(I32))[0] * s.to(I32)
    places = group_start * (radix - 1) + lane
    for p in loop(0, m, groups):
        span = Span(p * s, lanes, first_lanes(minimum(groups, m - p) * s, lanes))
        first, *others = _butterfly([source[span + j * m * s] for j in range(radix)], roots, s * m)
        twiddles = [
            Complex(*((plane + j * p * s).gather(j * group_start, span.mask) for plane in (roots.real, roots.imag)))
            for j in range(1, radix)
        ]
        for j, z in enumerate([first, *map(Complex.times, others, twiddles)]):
            for plane, part in zip((destination.real, destination.imag), z, strict=True):
                (plane + (radix * p + j) * s).scatter(places, part, span.mask)


@subroutine
def transform(line: Pointer, gap: Value, passes: Passes, *, width: int) -> None:
    """Transform `width` interleaved lines in place. Two more planes follow theirs, as room to work in."""
    lanes, roots = target().lanes(line.element), passes.roots.planes()
    stride, left = Variable(1), Variable(passes.length)
    for done in loop(passes.total):
        flip = (done & 1) * 2 * gap
        source, destination = Planes(line + flip, gap), Planes(line + (2 * gap - flip), gap)
        for radix in cases(passes.radices[done], _RADICES):
            s, m = stride.value, split_index(left.value, radix)[0]
            for is_early in branches(s < lanes) if width == 1 else [False]:
                if is_early:
                    _early_pass(source, destination, roots, radix, s, m)
                else:
                    _pass(source, destination, roots, radix, s, m, width)
            stride.value, left.value = s * radix, m
    with when((passes.total & 1) == 1):
        for start in loop(0, passes.length * width, lanes):
            Planes(line, gap)[Span(start, lanes)] = Planes(line + 2 * gap, gap)[Span(start, lanes)]
