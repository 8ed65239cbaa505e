"""The GEMM microkernel, an MR x NR register tile of accumulators, and the one order in which products are summed.

An output is a chain of fused multiply-adds in index order, restarted every `BLOCK` terms. Sixteen
block sums are added in order to +0.0 to make a group, and groups join by a binary tree anchored at 0.
So a total is never -0.0, and trailing zero terms change no bit. Vectors run across outputs.

    for block in ordered_blocks(length, sums, size):   # `sums` has room for sum_levels(length) * size
        tile = Tile(shape)                             # or a loop over as many tiles as `size` covers
        for k in loop(block.start, block.stop):
            tile.multiply_add(lambda row: left[row * length + k], panel + k * shape.columns)
        tile.add_to(sums, shape.columns, block.opens_group)
    # sums[:size] now holds the totals
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from evenflame._codegen.builder import (
    Pointer,
    Scalar,
    Span,
    Value,
    Variable,
    as_value,
    branches,
    constant,
    fma,
    loop,
    maximum,
    minimum,
    repeat_while,
    select,
    spans,
    split_index,
    subroutine,
    target,
    when,
)
from evenflame._codegen.targets import Target

BLOCK = 256
"""KC: the terms that an accumulator takes before it restarts. It is part of the promise, so it cannot be tuned."""
GROUP = 16 * BLOCK


class TileShape(NamedTuple):
    """The microkernel's size: MR is `rows`, and NR is `columns`, held in `vectors` registers.

    Any smaller shape gives the same bits, so a kernel may shrink either at the edge of a matrix.
    """

    element: Scalar
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def tile_shape(target: Target, element: Scalar) -> TileShape:
    """The largest tile that leaves registers for one line of right operands and two left ones."""
    return TileShape(element.computed, rows=6, vectors=target.registers // 8, lanes=target.lanes(element))


class Tile:
    """The microkernel: accumulators for one block of terms, held in registers and starting from zero."""

    def __init__(self, shape: TileShape) -> None:
        self.shape = shape
        zero = constant(0, shape.element, shape.lanes)
        self.chains = [[Variable(zero) for _ in range(shape.vectors)] for _ in range(shape.rows)]

    def multiply_add(self, left: Callable[[int], Value] | Sequence[Pointer], right: Pointer | Sequence[Value]) -> None:
        """Add a term to each chain: the row's scalar, `left(row)` or `left[row][0]`, times each vector of `right`."""
        if isinstance(right, Pointer):
            right = [right[self._span(vector)] for vector in range(self.shape.vectors)]
        for row, chains in enumerate(self.chains):
            factor = (left(row) if callable(left) else left[row][0]).to(self.shape.element).splat(self.shape.lanes)
            for chain, vector in zip(chains, right, strict=True):
                chain.value = fma(factor, vector, chain.value)

    def multiply_add_lanes(self, left: Sequence[Pointer], right: Pointer) -> None:
        """Add a term to each chain, where every column has a left operand of its own in each row."""
        for vector in range(self.shape.vectors):
            factor = right[self._span(vector)]
            for line, chains in zip(left, self.chains, strict=True):
                chains[vector].value = fma(line[self._span(vector)], factor, chains[vector].value)

    def add_to(self, sums: Pointer, row_stride: Value | int, opens_group: Value | bool) -> None:
        """Add the finished block to its group's sums, which are not read if the block opens the group."""
        for opens in [opens_group] if isinstance(opens_group, bool) else branches(opens_group):
            for row, chains in enumerate(self.chains):
                line = sums + row * row_stride
                for vector, chain in enumerate(chains):
                    line[self._span(vector)] = (0 if opens else line[self._span(vector)]) + chain.value

    def _span(self, vector: int) -> Span:
        return Span(vector * self.shape.lanes, self.shape.lanes)


class Block(NamedTuple):
    start: Value
    stop: Value
    opens_group: Value


def sum_levels(length: int) -> int:
    """How many copies of the sums `ordered_blocks` needs room for: 1 up to 4096 terms."""
    return 1 + (max(length - 1, 0) // GROUP).bit_length()


def ordered_blocks(length: Value | int, sums: Pointer, size: Value | int, step: int = BLOCK) -> Iterator[Block]:
    """Loop over the blocks of `length` terms, each of which the caller adds to all of `sums[:size]`.

    Afterwards those are the totals. No terms make one empty block, so the totals are then zero.
    """
    for block in blocks_of(length, step):
        yield block
        close_block(block, as_value(length), sums, size)


def blocks_of(length: Value | int, step: int = BLOCK) -> Iterator[Block]:
    """For a caller that keeps several sets of sums, and calls `close_block` on each."""
    for start in loop(0, maximum(as_value(length), 1), step):
        yield Block(start, minimum(start + step, length), (start & (GROUP - 1)) == 0)


def close_block(block: Block, length: Value, sums: Pointer, size: Value | int) -> None:
    with when((length > GROUP) & (((block.stop & (GROUP - 1)) == 0) | (block.stop == length))):
        join_group(sums, size, block.start // GROUP, block.stop == length)


def join_parts(parts: Pointer, stride: Value | int, length: Value, sums: Pointer, size: Value | int, step: int) -> None:
    """Make the totals from the sums of each block or group of `length` terms, which lie `stride` apart."""
    for block in ordered_blocks(length, sums, size, step):
        part = parts + split_index(block.start, step)[0] * stride
        for span in spans(size, lanes=target().lanes(sums.element)):
            sums[span] = select(block.opens_group, 0, sums[span]) + part[span]


@subroutine
def join_group(sums: Pointer, size: Value, group: Value, is_last: Value) -> None:
    """Join the group in `sums[:size]` to the tree, as a binary counter carries.

    Level n, at `sums + (1 + n) * size`, holds a subtree of 2**n groups while bit n of `group` is set.
    """
    lanes = target().lanes(sums.element)
    waiting, level = Variable(group), Variable(size)
    with repeat_while(lambda: ((waiting.value & 1) == 1) | (is_last & (waiting.value != 0))):
        with when((waiting.value & 1) == 1):
            for span in spans(size, lanes=lanes):
                sums[span] = sums[span + level.value] + sums[span]
        waiting.value >>= 1
        level.value += size
    with when(~is_last):
        for span in spans(size, lanes=lanes):
            sums[span + level.value] = sums[span]
