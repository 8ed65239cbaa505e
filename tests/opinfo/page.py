"""Writes docs/operators.md from the verdicts."""

import collections
from pathlib import Path

from tests.opinfo import known

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"

_NAMESPACES = ("nn.functional", "linalg", "fft", "special", "signal.windows", "masked")
_COLUMNS = {"passes": "Pass", "random": "Pass in type and shape", "differs": "Differ", "refuses": "Refuse"}
_COLUMNS |= {"wrong": "Wrong"}

_TEXT = """\
# Operators

PyTorch tests its operators with a database of sample calls, OpInfo. Of its {total} entries with float32 samples on a
CPU, **{passing} pass** here, {random} of them in type and shape alone. `make operators` runs all {samples:,} samples in
both frameworks and writes this page. `make operators ARGS="'linalg.*'"` runs some again, and CI runs a fixed few.

{table}

An entry passes if every float32, float64, int64, int32, uint8 and bool sample agrees in dtype, shape, value and
gradient. Integers must be equal. A float32 element may be off by 1e-4 of itself plus 1e-5, or else be no further from
the float64 result than four times PyTorch's largest error; for float64 both bounds are 1e-7. Factors that are not
unique, such as eigenvectors, are compared through what they determine. Every entry that is not named below passes.

## Pass in type and shape

Some of their samples are random or uninitialised. The others are compared in full.

{random_names}

## Differ

Each is a row of [the differences](pytorch.md#differences).

| Entries | In | Row |
| --- | --- | --- |
{differences}

## Refuse

For some or all samples, these raise `NotImplementedError`, or an `AttributeError` which says that evenflame lacks them.

{refusing_names}
"""


def write(verdicts):
    names, counts = collections.defaultdict(list), collections.defaultdict(collections.Counter)
    for name, verdict in sorted(verdicts.items()):
        names[verdict.status].append(name)
        namespace = next((f"`{space}`" for space in _NAMESPACES if name.startswith(f"{space}.")), "top level")
        counts[namespace][verdict.status] += 1
    rows = [("Namespace", *_COLUMNS.values()), ("---", *["---:"] * len(_COLUMNS))]
    rows += [(space, *(count[status] for status in _COLUMNS)) for space, count in counts.items()]
    rows += [("all", *(len(names[status]) for status in _COLUMNS))]
    differing = collections.defaultdict(list)
    for name in names["differs"]:
        differing[known.DIFFERENCES[name]].append(name)
    text = _TEXT.format(
        total=len(verdicts),
        passing=len(names["passes"]) + len(names["random"]),
        random=len(names["random"]),
        samples=sum(verdict.samples for verdict in verdicts.values()),
        table=_table(rows),
        random_names=_listed(names["random"]),
        differences=_table((_listed(group), _extent(row), row.where) for row, group in differing.items()),
        refusing_names=_listed(names["refuses"]),
    )
    PAGE.write_text(text + (f"\n## Wrong\n\n{_listed(names['wrong'])}\n" if names["wrong"] else ""))


def _extent(difference):
    return " of ".join(filter(None, map(", ".join, (difference.checks, difference.dtypes))))


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
