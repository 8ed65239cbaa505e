"""Integer dot-product instructions (VNNI, Arm's `sdot`, `pmaddwd`), exact on every target.

A 32-bit word holds four bytes where the target multiplies those without saturating, and otherwise two shorts.
x86's `pmaddubsw` is not offered, because it saturates.
"""

from __future__ import annotations

from typing import NamedTuple

from evenflame._codegen.control import target
from evenflame._codegen.emitter import call, function
from evenflame._codegen.scalars import I8, I16, I32, U8, Scalar
from evenflame._codegen.targets import Target
from evenflame._codegen.values import Value, shuffle


class Factors(NamedTuple):
    """The types that `add_dots` finds in the words of its two operands."""

    left: Scalar
    right: Scalar

    @property
    def per_word(self) -> int:
        return I32.size // self.left.size


def factors_of(chosen: Target) -> Factors:
    if chosen.byte_dot is None:
        return Factors(I16, I16)
    return Factors(U8 if chosen.architecture == "x86_64" else I8, I8)


def add_dots(totals: Value, left: Value, right: Value) -> Value:
    """Add to each int32 lane the products of the factors in that lane's two words. Overflow wraps."""
    chosen, factors = target(), factors_of(target())
    x, y = left.splat(totals.lanes).bits_as(factors.left), right.bits_as(factors.right)
    bits = totals.lanes * I32.bits
    if chosen.byte_dot:
        function().optional_feature = chosen.byte_dot
        name = f"x86.avx512.vpdpbusd.{bits}" if chosen.architecture == "x86_64" else "aarch64.neon.sdot.v4i32.v16i8"
        return _intrinsic(name, totals.lanes, totals, x, y)
    if chosen.architecture == "x86_64":
        return totals + _intrinsic(
            "x86.avx512.pmaddw.d.512" if bits == 512 else "x86.avx2.pmadd.wd", totals.lanes, x, y
        )
    for half in range(2):
        picks = range(half, y.lanes, 2)
        totals += shuffle(x, x, picks).to(I32) * shuffle(y, y, picks).to(I32)
    return totals


def _intrinsic(name: str, lanes: int, *operands: Value) -> Value:
    return Value(I32, lanes, call(f"llvm.{name}", f"<{lanes} x i32>", *((x.type, x.name) for x in operands)))
