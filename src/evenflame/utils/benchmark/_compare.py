"""Measurements side by side."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from evenflame.autograd._tables import text_table
from evenflame.utils.benchmark._measurement import Measurement, select_unit, trim_sigfig

_BEST, _PLAIN = "\033[92m", "\033[0m"


def _row_of(x: Measurement) -> tuple[int, str, str]:
    return x.num_threads, x.env or "", x.sub_label or x.stmt


class Compare:
    """A table of medians for each `label`, with a row for each `sub_label` and a column for each `description`."""

    def __init__(self, results: Iterable[Measurement]) -> None:
        self._results: list[Measurement] = []
        self._trims = self._marks_noise = False
        self._best_of: str | None = None
        self.extend_results(results)

    def extend_results(self, results: Iterable[Measurement]) -> None:
        """Add measurements. Those of one task are merged."""
        for result in results:
            if not isinstance(result, Measurement):
                raise ValueError(f"Compare: expected a Measurement, but got {type(result).__name__}.")
            self._results.append(result)

    def trim_significant_figures(self) -> None:
        """Show only the digits that the measurements support."""
        self._trims = True

    def colorize(self, rowwise: bool = False) -> None:
        """Show the best time of each column, or of each row, in green."""
        self._best_of = "row" if rowwise else "column"

    def highlight_warnings(self) -> None:
        """Mark the times that varied much."""
        self._marks_noise = True

    def print(self) -> None:
        """Print the tables."""
        print(self)

    def __str__(self) -> str:
        merged = Measurement.merge(self._results)
        labels = dict.fromkeys(x.label for x in merged)
        return "\n\n".join(self._table(label, [x for x in merged if x.label == label]) for label in labels)

    def _table(self, label: str | None, results: Sequence[Measurement]) -> str:
        unit, size = select_unit(min(x.median for x in results))
        cells = {(_row_of(x), x.description): x for x in results}
        columns = list(dict.fromkeys(x.description for x in results))
        lines, best_cells = [], []
        for row in sorted(dict.fromkeys(map(_row_of, results)), key=lambda row: row[0]):
            threads, env, name = row
            found = [cells.get((row, column)) for column in columns]
            texts = ["" if x is None else self._text(x, size) for x in found]
            lines.append([f"({env}) {name}" if env else name, str(threads), *texts])
            best_cells.append([x is not None and self._is_best(x, results) for x in found])
        table = text_table(["", "threads", *(column or "" for column in columns)], lines).splitlines()
        if self._best_of is not None:
            # Colours go in after the layout, since their codes take no room.
            ends = [len(table[0].rsplit("  ", after)[0]) for after in reversed(range(len(columns)))]
            for at, (line, are_best) in enumerate(zip(lines, best_cells, strict=True), start=3):
                for end, text, is_best in reversed(list(zip(ends, line[2:], are_best, strict=True))):
                    if is_best:
                        table[at] = f"{table[at][: end - len(text)]}{_BEST}{text}{_PLAIN}{table[at][end:]}"
        return "\n".join([*filter(None, [label]), *table, f"Times are in {unit}."])

    def _text(self, x: Measurement, unit_size: float) -> str:
        median = x.median / unit_size
        text = f"{trim_sigfig(median, x.significant_figures):g}" if self._trims else f"{median:.1f}"
        return f"{text} (! {x.iqr / x.median:.0%})" if self._marks_noise and x.has_warnings else text

    def _is_best(self, x: Measurement, results: Sequence[Measurement]) -> bool:
        if self._best_of == "row":
            return all(x.median <= y.median for y in results if _row_of(y) == _row_of(x))
        rivals = (y for y in results if (y.description, y.num_threads) == (x.description, x.num_threads))
        return all(x.median <= y.median for y in rivals)
