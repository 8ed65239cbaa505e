"""Winograd's F(2x2, 3x3): a square of four outputs from 16 multiplications, in place of 36.

A 4x4 patch of the input and a 3x3 filter each become 16 points. The points are multiplied in pairs and summed over
the input channels, and the 16 sums become the outputs. All else is additions and halvings, so small integers stay
exact, and an output's bits depend only on its own nine inputs and on its place in its square.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from evenflame._codegen.builder import Value

POINTS = 16


def patch_points(patch: Sequence[Value]) -> list[Value]:
    return _on_both_axes(lambda a, b, c, d: (a - c, b + c, c - b, b - d), patch, side=4)


def filter_points(taps: Sequence[Value]) -> list[Value]:
    return _on_both_axes(lambda a, b, c: (a, (a + c + b) * 0.5, (a + c - b) * 0.5, c), taps, side=3)


def square_outputs(sums: Sequence[Value]) -> list[Value]:
    return _on_both_axes(lambda a, b, c, d: (a + b + c, b - c - d), sums, side=4)


def _on_both_axes(rule: Callable[..., Sequence[Value]], square: Sequence[Value], side: int) -> list[Value]:
    """Apply `rule` down each column of a row-major square, and then along each row."""
    columns = [rule(*square[column::side]) for column in range(side)]
    return [value for row in zip(*columns, strict=True) for value in rule(*row)]
