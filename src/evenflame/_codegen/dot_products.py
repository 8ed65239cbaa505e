"""Integer dot-product instructions (VNNI, Arm's `sdot`, `pmaddwd`), exact on every target.

A 32-bit word holds four bytes where the target multiplies those without saturating, and otherwise two shorts.
x86's `pmaddubsw` saturates, so it is offered only for factors that are too small for that.
"""

from __future__ import annotations

from typing import NamedTuple

from evenflame._codegen.control import target
from evenflame._codegen.emitter import call, function
from evenflame._codegen.scalars import I8, I16, I32, U8, Scalar
from evenflame._codegen.targets import Target
from evenflame._codegen.values import Value, shuffle

LARGEST_SMALL_WEIGHT = 64
"""Two products of a byte and a weight of at most this magnitude add up within 16 bits."""


class Factors(NamedTuple):
    """The types that `add_dots` finds in the words of its two operands."""

    left: Scalar
    right: Scalar

    @property
    def per_word(self) -> int:
        return I32.size // self.left.size


def factors_of(chosen: Target, has_small_weights: bool = False) -> Factors:
    if chosen.byte_dot is None and not (has_small_weights and chosen.architecture == "x86_64"):
        return Factors(I16, I16)
    return Factors(U8 if chosen.architecture == "x86_64" else I8, I8)


def add_dots(totals: Value, left: Value, right: Value, has_small_weights: bool = False) -> Value:
    """Add to each int32 lane the products of the factors in that lane's two words. Overflow wraps.

    `has_small_weights` promises that no factor of `right` is beyond `LARGEST_SMALL_WEIGHT`.
    """
    chosen, factors = target(), factors_of(target(), has_small_weights)
    x, y = left.splat(totals.lanes).bits_as(factors.left), right.bits_as(factors.right)
    bits = totals.lanes * I32.bits
    if chosen.byte_dot:
        function().optional_feature = chosen.byte_dot
        name = f"x86.avx512.vpdpbusd.{bits}" if chosen.architecture == "x86_64" else "aarch64.neon.sdot.v4i32.v16i8"
        return _intrinsic(name, totals.lanes, totals, x, y)
    if chosen.architecture == "x86_64":
        return totals + (sum_of_halves(_multiply_add_bytes(x, y)) if has_small_weights else _multiply_add_shorts(x, y))
    for half in range(2):
        picks = range(half, y.lanes, 2)
        totals += shuffle(x, x, picks).to(I32) * shuffle(y, y, picks).to(I32)
    return totals


def nibble_dots(nibbles: Value, signed_bytes: Value) -> Value:
    """On x86: multiply the bytes of two vectors of words, and add each pair of products into an int16.

    The bytes of `nibbles` must be from 0 to 15, and the others from -127 to 127. Eight results can then be added
    without overflow, before `sum_of_halves` widens them.
    """
    return _multiply_add_bytes(nibbles.bits_as(U8), signed_bytes.bits_as(I8))


def _multiply_add_bytes(x: Value, y: Value) -> Value:
    name = "llvm.x86.avx512.pmaddubs.w.512" if x.lanes == 64 else "llvm.x86.avx2.pmadd.ub.sw"
    return Value(I16, x.lanes // 2, call(name, f"<{x.lanes // 2} x i16>", (x.type, x.name), (y.type, y.name)))


def sum_of_halves(shorts: Value) -> Value:
    """On x86: add the two int16 halves of each word into an int32."""
    return _multiply_add_shorts(shorts, shorts.like(1))


def _multiply_add_shorts(x: Value, y: Value) -> Value:
    return _intrinsic("x86.avx512.pmaddw.d.512" if x.lanes == 32 else "x86.avx2.pmadd.wd", x.lanes // 2, x, y)


def _intrinsic(name: str, lanes: int, *operands: Value) -> Value:
    return Value(I32, lanes, call(f"llvm.{name}", f"<{lanes} x i32>", *((x.type, x.name) for x in operands)))
