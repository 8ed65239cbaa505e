"""Whole transforms. A task brings a few lines into its scratch, with one in each vector lane, or else a single line.

A real line of even length is transformed as a complex one of half the length, whose imaginary parts are its odd
elements. A length with a prime factor above 7 becomes a convolution, by Bluestein's method, which is done in float64.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    F64,
    U64,
    Buffer,
    Plan,
    Pointer,
    Span,
    Value,
    as_value,
    branches,
    first_lanes,
    fma,
    kernel,
    loop,
    minimum,
    scratch,
    select,
    shuffle,
    spans,
    split_index,
    target,
    tasks,
    when,
)
from evenflame._kernels.copy import contiguous
from evenflame._kernels.fourier.passes import (
    Complex,
    Passes,
    Planes,
    Roots,
    plane_size,
    radices_of,
    roots_of,
    transform,
)
from evenflame._kernels.matrices import Matrix
from evenflame._kernels.packing import column_pointers
from evenflame._kernels.transpose import transposed

_MOST_BYTES_ACROSS_LINES = 1 << 21


class _Lines(NamedTuple):
    """A kernel argument: dense lines, of which `numbers` real numbers are used."""

    data: Any
    stride: Any
    numbers: Any
    in_pairs: Any
    """Whether the numbers go to the two planes by turns, and not all to the real one."""
    even_factor: Any
    odd_factor: Any
    edge_factor: Any
    """If not 0, the line is the spectrum of a real one. Its terms that are their own mirror images are then made real,
    and multiplied by this."""

    def factors(self, like: Value) -> tuple[Value, Value]:
        return self.even_factor.to(like.element), self.odd_factor.to(like.element)

    def place(self, line: Planes, number: Value, offset: int, width: int) -> Pointer:
        """Where the number at `number + offset` goes, for an even `number`."""
        paired = ((number >> 1) + offset // 2) * width + offset % 2 * line.gap
        return line.real + select(self.in_pairs != 0, paired, (number + offset) * width)


def _clear(plane: Pointer, first: Value | int, stop: Value) -> None:
    for span in spans(first, stop, lanes=target().lanes(plane.element)):
        plane[span] = 0


def _read(x: _Lines, rows: list[Pointer], line: Planes, elements: Value) -> None:
    """Whatever of the first `elements` the lines do not fill is zero."""
    width, lanes, element = len(rows), target().lanes(line.real.element), line.real.element
    filled = x.numbers >> x.in_pairs
    _clear(line.real, filled * width, elements * width)
    _clear(line.imag, filled * x.in_pairs * width, elements * width)
    for first in loop(0, x.numbers, lanes):
        vectors = [row[Span(first, lanes, first_lanes(x.numbers - first, lanes))].to(element) for row in rows]
        factors = x.factors(vectors[0])
        if width > 1:
            for at, vector in enumerate(transposed(vectors)):
                x.place(line, first, at, width)[Span(0, width)] = vector * factors[at % 2]
            continue
        for in_pairs in branches(x.in_pairs != 0):
            if in_pairs:
                halves = [shuffle(vectors[0], vectors[0], range(at, lanes, 2)) * factors[at] for at in range(2)]
                line[Span(first >> 1, lanes // 2)] = Complex(*halves)
            else:
                line.real[Span(first, lanes)] = vectors[0]


def _write(out: _Lines, rows: list[Pointer], line: Planes) -> None:
    """Adding zero turns -0 into 0."""
    width, lanes = len(rows), target().lanes(line.real.element)
    for span in spans(out.numbers, lanes=lanes):
        first, factors = as_value(span.start), out.factors(line.real[0])
        if width > 1:
            vectors = [
                fma(out.place(line, first, at, width)[Span(0, width)], factors[at % 2], 0) for at in range(lanes)
            ]
            for row, vector in zip(rows, transposed(vectors), strict=True):
                row[span] = vector
            continue
        for in_pairs in branches(out.in_pairs != 0):
            if in_pairs:
                real, imag = (fma(*pair, 0) for pair in zip(line[Span(first >> 1, lanes)], factors, strict=True))
                rows[0][span] = shuffle(real, imag, [at // 2 + at % 2 * lanes for at in range(lanes)])
            else:
                rows[0][span] = fma(line.real[Span(first, lanes)], factors[0], 0)


def _mend_edges(side: _Lines, line: Planes, length: Value, width: int) -> None:
    with when(side.edge_factor != 0):
        for edge in loop(2 - (length & 1)):
            span = Span(edge * (length >> 1) * width, width)
            line.real[span] *= side.edge_factor.to(line.real.element)
            line.imag[span] = 0


def _untangle(line: Planes, roots: Roots, half: Value, sign: Value, width: int) -> None:
    """Between the spectrum of a real line and that of its halves. With `sign` 1 it makes the first, doubled."""

    def untangled(z: Complex, mirrored: Complex, root: Complex) -> tuple[Complex, Complex]:
        even, odd = z.plus(mirrored), z.minus(mirrored).times(Complex(root.imag * sign, -root.real * sign))
        return even.minus(odd).conjugate(), even.plus(odd)

    lanes, done = target().lanes(line.real.element), as_value(0)
    if width == 1:
        # A vector runs along the line, and its mirror image backwards, for as long as the two do not meet.
        done = split_index(half >> 1, lanes)[0] * lanes
        for k in loop(0, done, lanes):
            low, high = Span(k, lanes), Span(half - k - (lanes - 1), lanes)
            upper, line[low] = untangled(line[low], _reversed(line[high]).conjugate(), roots.planes()[low])
            line[high] = _reversed(upper)
    for k in loop(done, (half >> 1) + 1):
        low, high = Span(k * width, width), Span((half - k) * width, width)
        line[high], line[low] = untangled(line[low], line[high].conjugate(), roots.planes()[k])


def _reversed(z: Complex) -> Complex:
    return Complex(*(shuffle(part, part, range(part.lanes - 1, -1, -1)) for part in z))


class _Chirp(NamedTuple):
    factors: Any
    spectrum: Any


def _convolve(line: Planes, passes: Passes, chirp: _Chirp, width: int) -> None:
    def multiply(table: Roots, conjugates_before: bool, conjugates_after: bool) -> None:
        lanes = target().lanes(F64)
        for span in spans(table.count * width, lanes=lanes):
            z = line[span].conjugate() if conjugates_before else line[span]
            z = z.times(table.planes()[span if width == 1 else span.start // width])
            line[span] = z.conjugate() if conjugates_after else z

    multiply(chirp.factors, False, False)
    for plane in (line.real, line.imag):
        _clear(plane, chirp.factors.count * width, passes.length * width)
    transform(line.real, line.gap, passes, width=width)
    multiply(chirp.spectrum, False, True)
    transform(line.real, line.gap, passes, width=width)
    multiply(chirp.factors, True, False)


class _Shape(NamedTuple):
    length: Any
    lines: Any
    gap: Any
    halving: Any
    """1 if the input is real and transformed at half its length, -1 if the output is, and otherwise 0."""
    halving_roots: Any


@kernel
def _fourier(x: _Lines, out: _Lines, shape: _Shape, passes: Passes, chirp: _Chirp | None, *, width: int) -> None:
    element = passes.roots.data.element
    line, half, sign = Planes(scratch(element), shape.gap), shape.length >> 1, shape.halving.to(element)
    for task in tasks():
        # Spare lanes repeat the last line.
        sources, results = (
            column_pointers(Matrix(y.data, 1, y.stride), task * width, width, shape.lines) for y in (x, out)
        )
        _read(x, sources, line, select(shape.halving == 0, shape.length, half + 1))
        _mend_edges(x, line, shape.length, width)
        with when(shape.halving < 0):
            _untangle(line, shape.halving_roots, half, sign, width)
        if chirp is None:
            transform(line.real, line.gap, passes, width=width)
        else:
            _convolve(line, passes, chirp, width)
        with when(shape.halving > 0):
            line[Span(half * width, width)] = line[Span(0, width)]
            _untangle(line, shape.halving_roots, half, sign, width)
            for k in loop(half + 1, out.numbers >> 1):
                line[Span(k * width, width)] = line[Span((shape.length - k) * width, width)].conjugate()
        _mend_edges(out, line, shape.length, width)
        _write(out, results, line)


@kernel
def _chirp_spectrum(chirp: _Chirp, passes: Passes, gap: Value) -> None:
    line, size, length = Planes(scratch(F64), gap), passes.length, chirp.factors.count
    for at in loop(size):
        distance = minimum(at, size - at)
        z = chirp.factors.planes()[minimum(distance, length - 1)].conjugate()
        line[at] = Complex(*(select(distance < length, part, 0) for part in z))
    transform(line.real, gap, passes, width=1)
    for span in spans(size, lanes=target().lanes(F64)):
        chirp.spectrum.planes()[span] = Complex(*(part / size.to(F64) for part in line[span]))


def _dense(plan: Plan, x: Buffer) -> Buffer:
    """A pair of float32s moves as one word, so that a transposition can be done in registers."""
    if (
        x.is_contiguous
        or (x.element.size, x.shape[-1], x.strides[-1]) != (4, 2, 1)
        or any(n % 2 for n in x.strides[:-1])
    ):
        return contiguous(plan, x)
    words = Buffer(x.region, U64, x.shape[:-1], tuple(stride // 2 for stride in x.strides[:-1]), x.offset)
    return contiguous(plan, words).halves(x.element)


def fourier(plan: Plan, x: Buffer, out: Buffer, length: int, *, inverse: bool, scale: float, mirrored: bool) -> None:
    """Transform lines of shape (..., elements, 1 or 2 parts), cut or padded with zeros to `length`.

    `out` is contiguous. If one side is real and `mirrored`, the other's terms count twice, for their mirror images.
    An inverse transform is the conjugate of the transform of the conjugate.
    """
    x, count, sign = _dense(plan, x), math.prod(out.shape[:-2]), -1.0 if inverse else 1.0
    (elements, parts), (kept, out_parts) = x.shape[-2:], out.shape[-2:]
    from_real, to_real = parts < out_parts, out_parts < parts
    halving = 0 if length % 2 else 1 if from_real else -1 if to_real and elements <= length // 2 + 1 else 0
    weight = (2 if mirrored else 1) / (2 if halving else 1)
    edge = (0.5 if mirrored else 1.0) * (2 if halving < 0 else 1)
    scale *= weight
    source = _Lines(
        x, elements * parts, min(elements, length) * parts, int(parts == 2 or halving > 0),
        1.0, sign if parts == 2 else 1.0, edge if to_real else 0.0,
    )  # fmt: skip
    result = _Lines(
        out, kept * out_parts, kept * out_parts, int(out_parts == 2 or halving < 0),
        scale, scale * sign if out_parts == 2 else scale, edge if from_real else 0.0,
    )  # fmt: skip

    points = length // 2 if halving else length
    size = points if radices_of(points) is not None else 1 << (2 * points - 2).bit_length()
    element = x.element if size == points else F64
    passes, lanes, chirp = Passes.of(plan, element, size), plan.target.lanes(element), None
    if size != points:
        chirp = _Chirp(roots_of(plan, F64, points, points, chirp=True), Roots(plan.temporary(F64, (2, size)), size))
        gap = plane_size(size + lanes)
        plan.launch(_chirp_spectrum(chirp, passes, gap), scratch=4 * gap * F64.size)
    room = max(size, kept if out_parts == 2 else 0) + 1 + lanes
    width = lanes if 4 * count > lanes and 4 * room * plan.target.vector_bytes <= _MOST_BYTES_ACROSS_LINES else 1
    halving_roots = roots_of(plan, element, length, length // 4 + 1) if halving else passes.roots
    shape = _Shape(length, count, plane_size(room * width), halving, halving_roots)
    plan.launch(
        _fourier(source, result, shape, passes, chirp, width=width),
        tasks=-(-count // width),
        cost=size * (10 + 4 * passes.total),
        scratch=4 * shape.gap * element.size,
    )
