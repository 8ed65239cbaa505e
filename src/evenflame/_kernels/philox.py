"""Philox4x32-10 (Salmon and others, 2011): random words that any thread can compute from their position.

One call of a random operator is one `Draw`, an endless row of 32-bit words. The element with logical
index i takes word i, so neither tiles nor shards change what it gets. Words 4 b to 4 b + 3 are the
Philox block whose key is the seed and whose counter is (b, the draw's number).
"""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    F32,
    I32,
    I64,
    U32,
    U64,
    Pointer,
    Span,
    Value,
    loop,
    shuffle,
    subroutine,
    target,
)

SPARE_WORDS = 96
"""The extra space that `fill_words` needs beyond the words asked for."""

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_LOW_HALF = 0xFFFFFFFF


class Draw(NamedTuple):
    """A kernel argument: two int64 numbers that are given on each run."""

    seed: Any
    number: Any


def blocks(draw: Draw, indices: Value) -> tuple[Value, Value]:
    """Words 0 and 1, and words 2 and 3, of each block, packed in uint64s."""
    seed, number, index = draw.seed.to(U64), draw.number.to(U64).splat(indices.lanes), indices.to(U64)
    # Each word sits in a 64-bit lane, as a widening multiply wants it. The upper half is ignored.
    a, b, c, d = index, index >> 32, number, number >> 32
    for step in range(_ROUNDS):
        first, second = (a & _LOW_HALF) * _MULTIPLIERS[0], (c & _LOW_HALF) * _MULTIPLIERS[1]
        keys = seed + step * _KEY_STEPS[0], (seed >> 32) + step * _KEY_STEPS[1]
        a, b, c, d = (second >> 32) ^ (b ^ keys[0]), second, (first >> 32) ^ (d ^ keys[1]), first
    return a & _LOW_HALF | b << 32, c & _LOW_HALF | d << 32


@subroutine
def _fill_blocks(seed: Value, number: Value, first: Value, stop: Value, out: Pointer) -> None:
    lanes = 2 * target().lanes(I64)
    interleaved = [lane + side * lanes for lane in range(lanes) for side in range(2)]
    for block in loop(first, stop, lanes):
        pairs = shuffle(*blocks(Draw(seed, number), Span(block, lanes).indices), interleaved)
        out[Span(4 * (block - first), 4 * lanes)] = pairs.bits_as(U32)


def fill_words(draw: Draw, first: Value, count: Value | int, buffer: Pointer) -> Pointer:
    """Put `count` words from index `first` in `buffer`, of `count + SPARE_WORDS` uint32s, and point to them."""
    _fill_blocks(draw.seed, draw.number, first >> 2, (first + count + 3) >> 2, buffer)
    return buffer + (first & 3)


def unit_float32(word: Value) -> Value:
    """A multiple of 2^-24 in [0, 1)."""
    return (word >> 8).to(I32).to(F32) * (1 / (1 << 24))


def is_kept(word: Value, drop_probability: Value) -> Value:
    """Dropout's rule for one element."""
    return unit_float32(word) >= drop_probability.to(F32)
