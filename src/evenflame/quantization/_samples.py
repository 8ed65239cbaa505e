"""Read sample inputs as calls, and tell from them which sizes may vary."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import evenflame as ef
from evenflame._compiler.export.dims import Dim
from evenflame._core.tensor import Tensor


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def as_tensor(x: Any) -> Any:
    return ef.as_tensor(x) if isinstance(x, np.ndarray) else x


def calls_of(samples: Iterable[Any]) -> list[Call]:
    if isinstance(samples, Tensor | np.ndarray | Mapping | str) or not isinstance(samples, Iterable):
        raise TypeError(
            f"quantize: samples must be an iterable of inputs, but is a {type(samples).__name__}. "
            "For one batch, pass [batch]."
        )
    calls = [
        Call((), {name: as_tensor(x) for name, x in sample.items()})
        if isinstance(sample, Mapping)
        else Call(tuple(map(as_tensor, sample if isinstance(sample, tuple | list) else (sample,))), {})
        for sample in samples
    ]
    if not calls:
        raise ValueError("quantize: there are no samples to calibrate on.")
    first = calls[0]
    if any(len(args) != len(first.args) or kwargs.keys() != first.kwargs.keys() for args, kwargs in calls):
        raise ValueError("quantize: every sample must give the same arguments in the same way.")
    return calls


def guessed_shapes(calls: Sequence[Call], open_dims: Sequence[Sequence[int]]) -> list[Any]:
    """`dynamic_shapes` for each argument's `open_dims`, and for the sizes that differ between samples.

    Sizes that agree in every sample are taken for one: if they never change, only where they are the same dimension.
    """
    dims: dict[Any, Dim] = {}

    def declared(given: Sequence[Any], opened: Sequence[int]) -> Any:
        first = given[0]
        if isinstance(first, Tensor):
            if any(not isinstance(x, Tensor) or (x.ndim, x.dtype) != (first.ndim, first.dtype) for x in given):
                raise ValueError(f"quantize: an input is {first._type} in one sample, and another kind in another.")
            found = {}
            for at, sizes in enumerate(zip(*(x.shape for x in given), strict=True)):
                if (varies := len(set(sizes)) > 1) or at in opened:
                    name = f"size{len(dims)}" if at or dims else "batch"
                    found[at] = dims.setdefault((sizes, None if varies else at), Dim(name))
            return found
        if isinstance(first, tuple | list):
            return [declared(items, opened) for items in zip(*given, strict=True)]
        return {key: declared([x[key] for x in given], opened) for key in first} if isinstance(first, dict) else None

    rows = [(*args, *(kwargs[name] for name in calls[0].kwargs)) for args, kwargs in calls]
    return [declared(given, opened) for given, opened in zip(zip(*rows, strict=True), open_dims, strict=True)]
