"""Nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def mapped(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to each leaf and to its counterparts. A leaf of `others` may stand for a whole branch."""
    if not isinstance(tree, (tuple, list, dict)):
        return function(tree, *others)
    branches = [isinstance(other, (tuple, list, dict)) for other in others]
    if any(is_branch and len(other) != len(tree) for other, is_branch in zip(others, branches, strict=True)):
        raise ValueError(f"a {type(tree).__name__} of {len(tree)} items has a counterpart of another length.")

    def child(key: Any) -> Any:
        beside = (other[key] if is_branch else other for other, is_branch in zip(others, branches, strict=True))
        return mapped(function, tree[key], *beside)

    if isinstance(tree, dict):
        return {key: child(key) for key in tree}
    return getattr(tree, "_make", type(tree))(map(child, range(len(tree))))


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def refilled(tree: Any, values: Iterable[Any]) -> Any:
    remaining = iter(values)
    return mapped(lambda _: next(remaining), tree)
