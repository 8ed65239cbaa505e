"""Turning samples into tensors."""

from __future__ import annotations

import contextlib
import copy
import functools
import re
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

_NUMERIC_KINDS = "biufc"
np_str_obj_array_pattern = re.compile("[SaUO]")
CollateMap = Mapping[Any, Callable[..., Any]]


def collate_tensor_fn(batch: Sequence[Tensor], *, collate_fn_map: CollateMap | None = None) -> Tensor:
    return ops.stack(list(batch))


def collate_numpy_array_fn(batch: Sequence[np.ndarray], *, collate_fn_map: CollateMap | None = None) -> Any:
    if batch[0].dtype.kind not in _NUMERIC_KINDS:
        raise _cannot_collate(f"an array of {batch[0].dtype}")
    return collate([ops.as_tensor(sample) for sample in batch], collate_fn_map=collate_fn_map)


def collate_number_fn(batch: Sequence[Any], *, collate_fn_map: CollateMap | None = None) -> Tensor:
    return ops.tensor(batch, dtype=dtypes.float64 if isinstance(batch[0], float) else None)


def collate_str_fn(batch: Sequence[str], *, collate_fn_map: CollateMap | None = None) -> Sequence[str]:
    return batch


default_collate_fn_map: dict[Any, Callable[..., Any]] = {
    Tensor: collate_tensor_fn,
    np.ndarray: collate_numpy_array_fn,
    **dict.fromkeys((str, bytes), collate_str_fn),
    **dict.fromkeys((int, float, np.number, np.bool_), collate_number_fn),
}
"""How `default_collate` joins the samples of each class. Add to it for a class of your own."""


def _cannot_collate(found: object) -> TypeError:
    return TypeError(
        f"default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; found {found}"
    )


def collate(batch: Sequence[Any], *, collate_fn_map: CollateMap | None = None) -> Any:
    """Join samples by the function for their class, or else go through the containers that they are made of."""
    first, functions = batch[0], collate_fn_map or {}
    kind = type(first) if type(first) in functions else next((x for x in functions if isinstance(first, x)), None)
    if kind is not None:
        return functions[kind](batch, collate_fn_map=collate_fn_map)
    joined = functools.partial(collate, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        return _mapping_like(first, {key: joined([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise RuntimeError(f"each element in list of batch should be of equal size, but got {sorted(lengths)}.")
        return _sequence_like(first, map(joined, zip(*batch, strict=True)))
    raise _cannot_collate(type(first))


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension, going through the dicts, lists and tuples that they are made of."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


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
