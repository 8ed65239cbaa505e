"""Figures as text, for the profiler and its kin."""

from __future__ import annotations

from collections.abc import Sequence


def text_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(headers, *rows, strict=True)]
    rule = ["-" * width for width in widths]

    def line(cells: Sequence[str]) -> str:
        return "  ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]).rstrip()

    return "\n".join(map(line, [rule, headers, rule, *rows, rule]))


def time_text(microseconds: float) -> str:
    unit, size = ("s", 1e6) if microseconds >= 1e6 else ("ms", 1e3) if microseconds >= 1e3 else ("us", 1)
    return f"{microseconds / size:.3f}{unit}"


def bytes_text(count: int) -> str:
    power = min(3, max(abs(count).bit_length() - 1, 0) // 10)
    return f"{count / 1024**power:.2f} {' KMG'[power]}B" if power else f"{count} B"
