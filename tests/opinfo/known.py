"""The entries whose results cannot simply be compared."""

from typing import NamedTuple


class Difference(NamedTuple):
    """`where` is the first cell of a row of docs/differences.md. Only the checks named in `checks` may disagree."""

    where: str
    checks: tuple[str, ...]


DIFFERENCES: dict[str, Difference] = {}

UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}

CANONICAL: dict = {}
"""For results that mathematics leaves open, such as an eigenvector's sign: `(t, result, *arguments, **keywords)` gives
what is determined. Values and gradients are compared through it, and the result's own dtypes and shapes as they are."""
