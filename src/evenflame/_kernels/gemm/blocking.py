"""Cache blocking: the sizes into which a GEMM is cut to suit the L2 cache and the threads. They change no bit."""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._codegen.builder import Buffer, round_up, sym_max, sym_min
from evenflame._codegen.cpu_caches import cache_bytes
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.gemm.problem import Problem
from evenflame._kernels.matrices import layout_of
from evenflame._kernels.microkernel import BLOCK, TileShape, sum_levels

PACKED_ROW = BLOCK + 16  # Not a power of two, so that rows spread over the cache.

_FEWEST_ROWS, _MOST_ROWS, _MOST_STREAMED_ROWS = 512, 768, 2048
_FEWEST_BYTES_OF_SUMS = 1 << 20
_FEWEST_SHARED_ROWS = 48  # Below this, packing `right` again costs more than another thread gains.
_MOST_ROWS_IN_PLACE = 18
_MOST_PACKED_COLUMNS = 1024  # A tile's rows of this many sums stay in the first-level cache.
_MOST_CACHES_OF_TILES = 6  # A larger output goes to memory, which takes whole rows faster than wide tiles.
_NARROW_TILE_BYTES = 64  # A row of such a tile is one cache line, and these are quicker than the copy at any size.
_TASKS_PER_THREAD = 2
_ALIASING_BYTES = 2048
_WORTH_PREFETCHING = 64  # With fewer terms or columns, there is too little arithmetic to hide fetches behind.


class Blocking(NamedTuple):
    """A kernel argument: how the output is cut into tasks, and how a task uses its scratch buffer."""

    mc: Any
    """The rows of one cache block of the output."""
    nc: Any
    """Its columns."""
    down: Any
    """The number of cache blocks in a column of the output."""
    across: Any
    """Their number in a row."""
    packed_columns: Any
    """The columns of `right` that are packed at once, at the start of the scratch buffer."""
    left_offset: Any
    sums_offset: Any
    sums_per_column: Any
    """For one tile's rows. It is 0 if there is only one block, so that no sums need be kept."""
    copies_left: Any
    prefetches: Any
    prefetches_sums: Any
    stores_tiles: Any
    """Whether tiles may go straight to the output: copying them costs as much as a short chain does."""


def choose_blocking(problem: Problem, shape: TileShape) -> tuple[Blocking, int]:
    """Return the blocking, and the number of elements of scratch that a thread needs."""
    left, depth, keeps_sums = problem.left, sym_max(sym_min(problem.depth, BLOCK), 1), problem.depth > BLOCK
    cache = cache_bytes(2) // shape.element.size
    must_copy = left.element is not shape.element or layout_of(left) == "by_column"
    # Half of the cache goes to the sums or to a copy of `left`, and a fifth to the packed block of `right`. If it is
    # small, tasks outgrow it: prefetching the sums from L3 costs less than packing the operands again for more tasks.
    most_sums = max(cache // 2, _FEWEST_BYTES_OF_SUMS // shape.element.size)
    tallest = min(max(cache // (2 * BLOCK), _FEWEST_ROWS), _MOST_ROWS)
    down = -(-problem.rows // (tallest if keeps_sums or must_copy else _MOST_STREAMED_ROWS))
    longest = sym_max(sym_min(cache // 5 // depth, _MOST_PACKED_COLUMNS) // shape.columns, 1) * shape.columns
    widest = sym_max(most_sums * down // problem.rows // longest, 1) * longest if keeps_sums else problem.columns
    height, width = _shared_evenly(problem, shape, down, -(-problem.columns // widest))
    packed_columns = _even_part(width, -(-width // longest), shape.columns)

    is_crowded = keeps_sums and width > packed_columns and is_aliasing(left)
    copies_left = must_copy or is_crowded
    is_narrow = shape.columns * shape.element.size <= _NARROW_TILE_BYTES
    blocking = Blocking(
        height,
        width,
        down=-(-problem.rows // height),
        across=-(-problem.columns // width),
        packed_columns=packed_columns,
        left_offset=depth * packed_columns,
        sums_offset=depth * packed_columns + copies_left * round_up(height * PACKED_ROW, shape.columns),
        sums_per_column=keeps_sums * sum_levels(problem.depth) * shape.rows,
        copies_left=copies_left,
        prefetches=min(depth, problem.columns) >= _WORTH_PREFETCHING,
        prefetches_sums=keeps_sums and most_sums > cache // 2,
        stores_tiles=not keeps_sums and (is_narrow or problem.out.numel <= _MOST_CACHES_OF_TILES * cache),
    )
    kept_sums = height // shape.rows * round_up(width, packed_columns) * blocking.sums_per_column
    return blocking, blocking.sums_offset + sym_max(kept_sums, shape.rows * packed_columns)


def is_aliasing(matrix: Buffer) -> bool:
    """Whether its rows lie such a distance apart that they crowd into a few sets of the cache."""
    return matrix.strides[-2] * matrix.element.size % _ALIASING_BYTES == 0


def suits_reading_in_place(problem: Problem) -> bool:
    """Whether so few rows use `right` that packing it would not pay, and the cache can hold it as it lies."""
    right = problem.right
    row_bytes = right.strides[-2] * right.element.size
    fits = problem.depth * row_bytes <= cache_bytes(2) and not is_aliasing(right)
    return (
        fits
        and problem.rows <= _MOST_ROWS_IN_PLACE
        and right.element is problem.element
        and layout_of(right) == "by_row"
    )


def _shared_evenly(problem: Problem, shape: TileShape, down: int, across: int) -> tuple[int, int]:
    """Cut further until the threads get even shares, and return a cache block's height and width."""
    threads = get_num_threads()
    while True:
        height, width = _even_part(problem.rows, down, shape.rows), _even_part(problem.columns, across, shape.columns)
        count = problem.batch_count * -(-problem.rows // height) * -(-problem.columns // width)
        if threads == 1 or count >= _TASKS_PER_THREAD * threads * (1 if count % threads == 0 else 3):
            return height, width
        # Each cut across repeats the reading of `left`, and each cut down the packing of `right`.
        if width > max(shape.columns, height):
            across += 1
        elif height > _FEWEST_SHARED_ROWS:
            down += 1
        else:
            return height, width


def _even_part(size: int, parts: int, multiple: int) -> int:
    return round_up(-(-size // parts), multiple)
