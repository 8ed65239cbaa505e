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

PyTorch tests itself with databases of sample calls: OpInfo, ModuleInfo and OptimizerInfo. Of OpInfo's {total} entries
with float32 samples on a CPU, **{passing} pass** here, {random} of them in type and shape alone. `make operators` reads
the databases from the installed PyTorch, runs all {samples:,} samples in both frameworks and writes this page. It fails
if an entry is wrong, or refuses without being listed in `tests/opinfo/refused.py`. `make operators ARGS="'linalg.*'"`
runs some again, and CI runs a fixed few.

{table}

The first rows are for float32, float64, int64, int32, uint8 and bool. An entry passes if every sample agrees in dtype,
shape, value and gradient. Integers must be equal. A float32 element may be off by 1e-4 of itself plus 1e-5, or else be
no further from the float64 result than four times PyTorch's largest error; for float64 both bounds are 1e-7. Factors
that are not unique, such as eigenvectors, are compared through what they determine.

float16 and bfloat16 each run up to 16 samples of an entry, and an element may also be off by two units in the last
place of the result's largest. One of a layer or an optimizer may be off by 1e-4 of the largest. A layer is compared in
its state too, and its `.saved` entry does it all again after the whole layer has passed through a file in each
direction. An optimizer takes six steps, alone and under schedules. Every entry that is not named below passes.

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


def _by_status(verdicts):
    names = collections.defaultdict(list)
    for name, verdict in sorted(verdicts.items()):
        names[verdict.status].append(name)
    return names


def _namespace(name):
    return next((f"`{space}`" for space in _NAMESPACES if name.startswith(f"{space}.")), "top level")


def _row(title, names):
    return title, *(len(names[status]) for status in _COLUMNS)


def _for_each_suite(names, status):
    """The other suites list only what the first does not."""
    usual = names["operators"][status]
    others = {suite: [name for name in found[status] if name not in usual] for suite, found in names.items()}
    return "\n\n".join([_listed(usual), *(f"Also, in {suite}: {_listed(x)}" for suite, x in others.items() if x)])


def write(verdicts):
    """`verdicts` has those of each suite, by the entries' names."""
    names, spaces = {suite: _by_status(found) for suite, found in verdicts.items()}, collections.defaultdict(dict)
    for name, verdict in sorted(verdicts["operators"].items()):
        spaces[_namespace(name)][name] = verdict
    rows = [("Entries", *_COLUMNS.values()), ("---", *["---:"] * len(_COLUMNS))]
    rows += [_row(space, _by_status(found)) for space, found in spaces.items()]
    rows += [_row(f"**all {suite}**", found) for suite, found in names.items()]
    differing = collections.defaultdict(list)
    for name in sorted({name.removesuffix(".saved") for found in names.values() for name in found["differs"]}):
        differing[known.DIFFERENCES[name]].append(name)
    usual = names["operators"]
    text = _TEXT.format(
        total=len(verdicts["operators"]),
        passing=len(usual["passes"]) + len(usual["random"]),
        random=len(usual["random"]),
        samples=sum(verdict.samples for found in verdicts.values() for verdict in found.values()),
        table=_table(rows),
        random_names=_for_each_suite(names, "random"),
        differences=_table((_listed(group), _extent(row), row.where) for row, group in differing.items()),
        refusing_names=_for_each_suite(names, "refuses"),
    )
    is_wrong = any(found["wrong"] for found in names.values())
    PAGE.write_text(text + (f"\n## Wrong\n\n{_for_each_suite(names, 'wrong')}\n" if is_wrong else ""))


def _extent(difference):
    return " of ".join(filter(None, map(", ".join, (difference.checks, difference.dtypes))))


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
