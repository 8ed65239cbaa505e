"""Sorting and searching along the last dimension. NaN is above every number, and the two zeros are equal."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    BOOL,
    I32,
    I64,
    U64,
    Buffer,
    Plan,
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    constant,
    is_nan,
    kernel,
    local_array,
    loop,
    maximum,
    minimum,
    repeat_while,
    scratch,
    select,
    spans,
    split_index,
    tasks,
    vector,
    when,
)
from evenflame._codegen.scalars import SIGNED_OF_SIZE, UNSIGNED_OF_SIZE
from evenflame._kernels.copy import contiguous
from evenflame._kernels.iteration import Dim, Odometer, merged_dims

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
_ALWAYS_INSERTED = 48
_MOST_INSERTED = 256
_SEARCHES_PER_TASK = 512
_MOST_COUNTED = 256
_COUNTING_LANES, _COUNTING_BYTES = 8, 128
_ROWS_PER_TASK = 32


def _key(x: Value) -> Value:
    """An unsigned integer that is ordered as `x` is."""
    if x.element is BOOL or x.element.kind == "unsigned":
        return x.to(U64)
    signed = SIGNED_OF_SIZE[x.element.size]
    bits = x.bits_as(signed)
    if x.element.is_float:
        bits = select(is_nan(x), signed.highest, select(bits < 0, signed.lowest - bits, bits))
    return (bits ^ signed.lowest).bits_as(UNSIGNED_OF_SIZE[signed.size]).to(U64)


def _signed_key(x: Value, element: Scalar) -> Value:
    """The same in a signed type, which every CPU compares in vectors, and which may be as narrow as `x`."""
    return _key(x).to(element) ^ element.lowest


class _Line(NamedTuple):
    data: Any
    step: Any


class _Rows(NamedTuple):
    length: Any
    bands: Any
    steps: Any


class _Entries(NamedTuple):
    """Keys, each followed by the position that it came from."""

    words: Pointer

    def key(self, at: Value) -> Value:
        return self.words[2 * at]

    def position(self, at: Value) -> Value:
        return self.words[2 * at + 1].bits_as(I64)

    def put(self, at: Value, key: Value, position: Value) -> None:
        self.words[2 * at], self.words[2 * at + 1] = key, position


def _least_by_insertion(x: _Line, flip: Value, length: Value, count: Value) -> _Entries:
    """Keep the `count` least so far in order. In a long line, one comparison dismisses most elements."""
    kept, bar = _Entries(scratch(U64) + 2), Variable(constant(0, U64))
    kept.words[-2] = 0  # No key is below this one, so it ends every search.
    for position in loop(length):
        key = _key(x.data[position * x.step]) ^ flip
        with when((position < count) | (key < bar.value)):
            last = minimum(position, count - 1)
            _insert(kept, last, key, position)
            bar.value = kept.key(last)
    return kept


def _insert(entries: _Entries, last: Value, key: Value, position: Value) -> None:
    slot = Variable(last)
    with repeat_while(lambda: entries.key(slot.value - 1) > key):
        entries.put(slot.value, entries.key(slot.value - 1), entries.position(slot.value - 1))
        slot.value -= 1
    entries.put(slot.value, key, position)


def _all_by_digits(x: _Line, flip: Value, length: Value) -> _Entries:
    """A radix sort from the lowest digit, which passes over digits in which no keys differ."""
    memory, starts = scratch(U64), local_array(I64, _DIGITS)
    differing, first, half = Variable(constant(0, U64)), _key(x.data[0]) ^ flip, Variable(0)
    for position in loop(length):
        key = _key(x.data[position * x.step]) ^ flip
        _Entries(memory).put(position, key, position)
        differing.value |= key ^ first
    for bit in loop(0, 64, _DIGIT_BITS):
        with when(_digit(differing.value, bit) != 0):
            source = _Entries(memory + half.value)
            half.value = 2 * length - half.value
            _distribute(source, _Entries(memory + half.value), length, bit, starts)
    return _Entries(memory + half.value)


def _digit(key: Value, bit: Value) -> Value:
    return (key >> bit.bits_as(U64)).bits_as(I64) & (_DIGITS - 1)


def _distribute(source: _Entries, out: _Entries, length: Value, bit: Value, starts: Pointer) -> None:
    for digit in loop(_DIGITS):
        starts[digit] = 0
    for at in loop(length):
        starts[_digit(source.key(at), bit)] += 1
    total = Variable(0)
    for digit in loop(_DIGITS):
        starts[digit], total.value = total.value, total.value + starts[digit]
    for at in loop(length):
        key = source.key(at)
        slot = starts[_digit(key, bit)]
        starts[_digit(key, bit)] = slot + 1
        out.put(slot, key, source.position(at))


def _key_type(element: Scalar) -> Scalar:
    return I32 if element.size <= 4 else I64


def _ranks_of(keys: Pointer, first: Value, length: Value, lanes: int) -> Value:
    """Those of one vector of keys. Of equal keys, the earlier goes first."""
    element, own, stop = keys.element, keys[Span(first, lanes)], minimum(first + lanes, length)
    before, numbers = Variable(first.to(element).splat(lanes)), vector(range(lanes), element)
    for at in loop(first):
        before.value -= (keys[at] > own).to(element)
    for at in loop(first, stop):
        is_earlier = numbers > (at - first).to(element)
        before.value += ((keys[at] < own) | ((keys[at] == own) & is_earlier)).to(element)
    for at in loop(stop, length):
        before.value += (keys[at] < own).to(element)
    return before.value


@kernel
def _order_by_counting(
    x: _Line, out: _Line, lines: Odometer, length: Value, count: Value, flip: Value, rows: _Rows, *, lanes: int
) -> None:
    """An element's rank is the number that go before it. That takes no branch, which is what short lines cost."""
    element = _key_type(x.data.element)
    keys, ranks = local_array(element, _MOST_COUNTED), local_array(element, _MOST_COUNTED)
    for task in tasks():
        plane, band = split_index(task, rows.bands)
        origins = lines.offsets(plane, 2)
        for row in loop(band * _ROWS_PER_TASK, minimum((band + 1) * _ROWS_PER_TASK, rows.length)):
            source, result = (origin + row * step for origin, step in zip(origins, rows.steps, strict=True))
            for at in loop(length):
                keys[at] = _signed_key(x.data[source + at * x.step], element) ^ flip.to(element)
            for first in loop(0, length, lanes):
                ranks[Span(first, lanes)] = _ranks_of(keys, first, length, lanes)
            for at in loop(length):
                keys[ranks[at]] = at
            for rank in loop(count):
                out.data[result + rank * out.step] = keys[rank]


@kernel
def _order(x: _Line, out: _Line, lines: Odometer, length: Value, count: Value, flip: Value, *, inserts: bool) -> None:
    for task in tasks():
        source, result = lines.offsets(task, 2)
        line, mask = _Line(x.data + source, x.step), flip.bits_as(U64)
        entries = _least_by_insertion(line, mask, length, count) if inserts else _all_by_digits(line, mask, length)
        for rank in loop(count):
            out.data[result + rank * out.step] = entries.position(rank)


def order(plan: Plan, x: Buffer, out: Buffer, dim: int, *, descending: bool) -> None:
    """Plan the first positions of a stable sort along `dim`, as many as `out` has room for."""
    length, count = x.shape[dim], out.shape[dim]
    lines = merged_dims([x, out], [at for at in range(x.ndim) if at != dim])
    inserts = count <= max(_ALWAYS_INSERTED, min(_MOST_INSERTED, length // 16))
    ends = _Line(x, x.strides[dim]), _Line(out, out.strides[dim])
    key_size = _key_type(x.element).size
    # Counting compares every pair, where the other ways take a few steps for each element and more for each result.
    if length <= _MOST_COUNTED and length * length * key_size <= 256 * (length + 10 * count):
        lanes = _COUNTING_LANES if length <= 2 * _COUNTING_LANES else _COUNTING_BYTES // key_size
        rows = lines.pop() if lines else Dim(1, (0, 0))
        bands = -(-rows.size // _ROWS_PER_TASK)
        sizes = length, count, -int(descending), _Rows(rows.size, bands, rows.strides)
        call = _order_by_counting(*ends, Odometer.over(plan, lines), *sizes, lanes=lanes)
        cost = length * (6 + length * key_size / 40)
        return plan.launch(call, tasks=bands * math.prod(x.size for x in lines), cost=rows.size / bands * cost)
    call = _order(*ends, Odometer.over(plan, lines), length, count, -int(descending), inserts=inserts)
    cost, entries = (5 * length + count * count, count + 1) if inserts else (2000 + 40 * length, 2 * length)
    plan.launch(call, tasks=math.prod(line.size for line in lines), cost=cost, scratch=2 * U64.size * entries)


def _bucket_of(rank: Variable, counts: Pointer) -> Value:
    """The digit of the key at `rank`, which then counts among the keys with that digit. The counts are cleared."""
    digit = Variable(0)
    with repeat_while(lambda: (rank.value >= counts[digit.value]) & (digit.value < _DIGITS - 1)):
        rank.value -= counts[digit.value]
        digit.value += 1
    for at in loop(_DIGITS):
        counts[at] = 0
    return digit.value


@kernel
def _rank(x: _Line, ranks: Pointer, out: Pointer, lines: Odometer, length: Value) -> None:
    """From the highest digit down, keep only the positions whose key has the wanted one's digit."""
    kept, counts = scratch(I64), local_array(I64, _DIGITS)
    highest = 8 * x.data.element.computed.size - _DIGIT_BITS
    for digit in loop(_DIGITS):
        counts[digit] = 0
    for task in tasks():
        source, given, result = lines.offsets(task, 3)
        rank, left = Variable(ranks[given]), Variable(length)
        for bit in range(highest, -1, -_DIGIT_BITS):

            def entry(at: Value, bit: int = bit, source: Value = source) -> tuple[Value, Value]:
                position = at if bit == highest else kept[at]
                return position, _digit(_key(x.data[source + position * x.step]), constant(bit, I64))

            with when(left.value > 1):
                for at in loop(count := left.value):
                    counts[entry(at)[1]] += 1
                wanted, left.value = _bucket_of(rank, counts), 0
                for position, digit in map(entry, loop(count)):
                    kept[left.value] = position
                    left.value += (digit == wanted).to(I64)
        out[result] = select(length > 1, kept[maximum(0, minimum(rank.value, left.value - 1))], 0)


def rank(plan: Plan, x: Buffer, ranks: Buffer, out: Buffer) -> None:
    """Plan the position that a stable sort of the last dimension puts at each line's rank, without sorting."""
    length, lines = x.shape[-1], merged_dims([x, ranks, out], range(x.ndim - 1))
    call = _rank(_Line(x, x.strides[-1]), ranks, out, Odometer.over(plan, lines), length)
    plan.launch(call, tasks=out.numel, cost=500 + 10 * length, scratch=I64.size * length)


@kernel
def _search(
    rows: Pointer, values: Pointer, out: Pointer, length: Value, width: Value, chunks: Value, right: Value
) -> None:
    for task in tasks():
        row, chunk = split_index(task, chunks)
        line, first = rows + row * length, chunk * _SEARCHES_PER_TASK
        for span in spans(row * width + first, row * width + minimum(first + _SEARCHES_PER_TASK, width), lanes=8):
            key, passed, left = _key(values[span]), Variable(constant(0, I64, span.lanes)), Variable(length)
            with repeat_while(lambda: left.value > 0):  # noqa: B023
                # The answer lies from `passed` to `passed + left`, in every lane.
                step = (left.value + 1) >> 1
                probe = _key(line.gather(passed.value + (step - 1)))
                passed.value += select((probe < key) | ((probe == key) & (right != 0)), step, 0)
                left.value -= step
            out[span] = passed.value


def search(plan: Plan, rows: Buffer, values: Buffer, out: Buffer, *, right: bool) -> None:
    """Plan how many elements of its sorted row are below each value, or if `right` not above it."""
    row_count = math.prod(rows.shape[:-1])
    length, width = rows.shape[-1], values.numel // row_count
    chunks = -(-width // _SEARCHES_PER_TASK)
    call = _search(contiguous(plan, rows), contiguous(plan, values), out, length, width, chunks, int(right))
    plan.launch(call, tasks=row_count * chunks, cost=width / chunks * 4 * (1 + length.bit_length()))
