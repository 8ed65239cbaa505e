"""Turning samples into tensors."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

_NUMERIC_KINDS = "biufc"


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension, going through the dicts, lists and tuples that they are made of."""
    first = batch[0]
    if isinstance(first, Tensor):
        return ops.stack(list(batch))
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, np.ndarray) and first.dtype.kind in _NUMERIC_KINDS:
        return ops.stack([ops.as_tensor(sample) for sample in batch])
    if isinstance(first, (int, float, np.number, np.bool_)):
        return ops.tensor(batch, dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _mapping_like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise RuntimeError(f"each element in list of batch should be of equal size, but got {sorted(lengths)}.")
        return _sequence_like(first, map(default_collate, zip(*batch, strict=True)))
    found = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else type(first)
    raise TypeError(
        f"default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; found {found}"
    )


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays and scalars in one sample into tensors."""
    if isinstance(data, (np.ndarray, np.generic)) and data.dtype.kind in _NUMERIC_KINDS:
        return ops.as_tensor(data)
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _sequence_like(data, map(default_convert, data))
    return data


def _mapping_like(model: Any, items: dict[Any, Any]) -> Any:
    with contextlib.suppress(TypeError):
        if not isinstance(model, MutableMapping):
            return type(model)(items)
        (twin := copy.copy(model)).update(items)
        return twin
    return items


def _sequence_like(model: Any, items: Iterable[Any]) -> Any:
    values = list(items)
    if isinstance(model, tuple):
        return type(model)(*values) if hasattr(model, "_fields") else values
    with contextlib.suppress(TypeError):
        return type(model)(values)
    return values
