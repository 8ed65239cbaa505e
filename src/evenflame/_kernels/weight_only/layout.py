"""How a quantized matrix is stored. Every target reads this layout as it is, so no second copy is ever packed.

A weight is `(code - zero) * scale`, where the code is unsigned. Each row is cut into groups of consecutive columns
that share a scale and a zero point. Without stored zero points, the zero is `2 ** (bits - 1)`.

Rows are interleaved in panels of 16, so that a vector load gives one 32-bit word of each of several rows:

    codes            uint8     [panel, group, word, 16 rows x 4 bytes]
    scales, zeros    floats    [panel, group, 16 rows]

With 8 bits, a word holds four columns, one to a byte. With 4 bits it holds eight: the first four in the low halves of
its bytes, and the next four in the high halves. The last panel and the last group are padded.

Saved models hold this layout, so it must not change.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import U32, Buffer, Fixed, Plan, Pointer, Value
from evenflame._kernels.copy import contiguous

PANEL_ROWS = 16
WORD_BYTES = 4
MAX_GROUP_SIZE = 512
"""So that the sum over a group, at most 512 * 255 * 127, is exact in float32."""


class Format(NamedTuple):
    bits: int
    group_size: int

    @property
    def codes_per_word(self) -> int:
        return 8 * WORD_BYTES // self.bits

    @property
    def words_per_group(self) -> int:
        return self.group_size // self.codes_per_word

    @property
    def highest_code(self) -> int:
        return (1 << self.bits) - 1

    @property
    def default_zero(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def shifts(self) -> list[int]:
        """Where each of a word's codes lies in it, in the order of their columns."""
        return [8 * byte + half for half in range(0, 8, self.bits) for byte in range(WORD_BYTES)]


class Packed(NamedTuple):
    """A quantized matrix, as a planning function takes it."""

    codes: Buffer
    scales: Buffer
    zeros: Buffer | None
    bits: int

    @property
    def format(self) -> Format:
        return Format(self.bits, self.codes.shape[2] * 8 * WORD_BYTES // self.bits)


class Panels(NamedTuple):
    """A kernel argument: a position in a quantized matrix."""

    codes: Any
    scales: Any
    zeros: Any
    groups: Any
    format: Any

    @staticmethod
    def of(plan: Plan, matrix: Packed) -> Panels:
        codes, scales, zeros = (x and contiguous(plan, x) for x in matrix[:3])
        return Panels(codes, scales, zeros, matrix.codes.shape[1], Fixed(matrix.format))

    @property
    def words(self) -> Pointer:
        return self.codes.cast(U32)

    def at(self, panel: Value | int, row: Value | int = 0) -> Panels:
        """Move to the first group of one row of a panel."""
        first = panel * self.groups * PANEL_ROWS
        return self._moved(first * self.format.words_per_group + row, first + row)

    def group(self, index: Value) -> Panels:
        return self._moved(index * (PANEL_ROWS * self.format.words_per_group), index * PANEL_ROWS)

    def _moved(self, words: Value, scales: Value) -> Panels:
        zeros = self.zeros and self.zeros + scales
        return self._replace(codes=self.codes + words * WORD_BYTES, scales=self.scales + scales, zeros=zeros)
