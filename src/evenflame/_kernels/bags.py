"""Combine rows of a table into bags, without first gathering them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Plan,
    Pointer,
    Value,
    is_nan,
    kernel,
    loop,
    minimum,
    select,
    spans,
    split_index,
    target,
    tasks,
    when,
)
from evenflame._codegen.cpu_caches import LINE_BYTES
from evenflame._codegen.threads import get_num_threads
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.matrices import Matrix, with_dense_rows

_ENTRIES_AHEAD = 8


class _Entries(NamedTuple):
    """A kernel argument: entry e puts row `rows[e]` of the table into bag `bags[e]`."""

    table: Any
    rows: Any
    bags: Any
    length: Any
    width: Any
    bag_count: Any
    shares: Any

    def __call__(self) -> Iterator[tuple[Value, Pointer, Value]]:
        """Loop over the entries in order, giving the row and the bag. Each task has its own range of bags."""
        for task in tasks():
            first, stop = (split_index(self.bag_count * at, self.shares)[0] for at in (task, task + 1))
            for entry in loop(self.length):
                bag = self.bags[entry].to(I64)
                with when((bag >= first) & (bag < stop)):
                    upcoming = self.table.at(self.rows[minimum(entry + _ENTRIES_AHEAD, self.length - 1)].to(I64)).data
                    for start in loop(0, self.width, LINE_BYTES // upcoming.element.size):
                        (upcoming + start).prefetch()
                    yield entry, self.table.at(self.rows[entry].to(I64)).data, bag


def _entries(plan: Plan, table: Buffer, rows: Buffer, bags: Buffer, count: int) -> tuple[_Entries, dict[str, Any]]:
    """With the launch's tasks and cost."""
    length, width, shares = rows.shape[0], table.shape[1], get_num_threads()
    lists = contiguous(plan, rows), contiguous(plan, bags)
    entries = _Entries(Matrix.of(with_dense_rows(plan, table)), *lists, length, width, count, shares)
    return entries, {"tasks": shares, "cost": length * (10 + width / 4) / shares}


@kernel
def _add_rows(entries: _Entries, scales: Pointer | None, totals: Pointer) -> None:
    for entry, row, bag in entries():
        total, scale = totals + bag * entries.width, scales[entry] if scales else None
        for span in spans(entries.width, lanes=target().lanes(totals.element)):
            total[span] += row[span] if scale is None else (row[span] * scale).to(row.element)


def add_rows(plan: Plan, table: Buffer, rows: Buffer, bags: Buffer, scales: Buffer | None, out: Buffer) -> None:
    """Plan the sums of a contiguous `out`, for checked positions. A scaled row is rounded to the table's type."""
    totals = out if out.element is out.element.computed else plan.temporary(out.element.computed, out.shape)
    copy(plan, 0.0, totals)
    entries, options = _entries(plan, table, rows, bags, out.shape[0])
    plan.launch(_add_rows(entries, scales and contiguous(plan, scales), totals), **options)
    copy(plan, totals, out)


@kernel
def _find_winners(entries: _Entries, maxima: Pointer, winners: Pointer) -> None:
    for entry, row, bag in entries():
        best, winner = maxima + bag * entries.width, winners + bag * entries.width
        for span in spans(entries.width, lanes=target().lanes(I64)):
            old, new = best[span], row[span]
            wins = (winner[span] < 0) | (new > old) | (is_nan(new) & ~is_nan(old))
            best[span], winner[span] = select(wins, new, old), select(wins, entries.rows[entry].to(I64), winner[span])


def find_winners(plan: Plan, table: Buffer, rows: Buffer, bags: Buffer, out: Buffer) -> None:
    """For each bag and column, the row that has the first maximum or NaN, or -1 if the bag is empty."""
    copy(plan, 0.0, maxima := plan.temporary(table.element.computed, out.shape))
    copy(plan, -1, out)
    entries, options = _entries(plan, table, rows, bags, out.shape[0])
    plan.launch(_find_winners(entries, maxima, out), **options)
