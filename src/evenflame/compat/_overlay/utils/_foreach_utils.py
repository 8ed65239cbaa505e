"""Sorting lists of tensors into groups that one `_foreach` call can take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame import Tensor


def _group_tensors_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Any]], with_indices: bool = False
) -> dict[Any, tuple[list[list[Tensor]], list[int]]]:
    groups: dict[Any, tuple[list[list[Tensor]], list[int]]] = {}
    for position, first in enumerate(tensorlistlist[0]):
        lists, positions = groups.setdefault((first.device, first.dtype), ([[] for _ in tensorlistlist], []))
        for own, tensors in zip(lists, tensorlistlist, strict=True):
            own.extend(tensors[position : position + 1])
        if with_indices:
            positions.append(position)
    return groups
