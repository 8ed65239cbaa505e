"""A large batch of matrices, a few at a time, so that their float64 copies stay small beside the results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from evenflame._codegen.threads import get_num_threads
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops.eager import is_eager
from evenflame._ops.linalg.base import LinAlgError
from evenflame._ops.unplanned import are_unwatched

_Function = TypeVar("_Function", bound=Callable[..., Any])

_ELEMENTS_PER_THREAD = 1 << 17


def _slice_length(tensors: list[Tensor]) -> int | None:
    """How many of the first dimension to take at a time, or None for all."""
    first = tensors[0]._type if tensors else None
    if first is None or first.ndim < 3 or not is_eager(*tensors) or first.numel <= 2 * _ELEMENTS_PER_THREAD:
        return None
    # An observer, such as a recorded run, must see the same calls on any number of threads.
    if not are_unwatched(tensors) or any(x.ndim != first.ndim or x.shape[:-2] != first.shape[:-2] for x in tensors):
        return None
    each = max(x._type.numel for x in tensors) // first.shape[0]
    length = get_num_threads() * max(2, _ELEMENTS_PER_THREAD // each)
    return length if 2 * length <= first.shape[0] else None


def _by_slices(function: Callable[..., Any], length: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    count = next(x.shape[0] for x in arguments if isinstance(x, Tensor))
    wholes: list[Tensor] = []
    for start in range(0, count, length):
        found = function(*[x[start : start + length] if isinstance(x, Tensor) else x for x in arguments], **keywords)
        parts = [found] if isinstance(found, Tensor) else found
        if not start:
            if not all(
                x.ndim and x.shape[0] == length and x._type.is_dense and x._type.dim_order[0] == 0 for x in parts
            ):
                return function(*arguments, **keywords)
            wholes = [
                ops.empty_strided((count, *x.shape[1:]), x.stride(), dtype=x.dtype, device=x.device) for x in parts
            ]
        for whole, part in zip(wholes, parts, strict=True):
            whole[start : start + length] = part
    return wholes[0] if isinstance(found, Tensor) else type(found)(*wholes)


def few_at_a_time(function: _Function) -> _Function:
    """For a function of batches of matrices whose results are tensors with the same batch. No bit depends on it."""

    @functools.wraps(function)
    def in_slices(*arguments: Any, **keywords: Any) -> Any:
        length = _slice_length([x for x in arguments if isinstance(x, Tensor)])
        if length is None or any(isinstance(x, Tensor) for x in keywords.values()):
            return function(*arguments, **keywords)
        try:
            return _by_slices(function, length, arguments, keywords)
        except LinAlgError:  # Its message must count the matrices of the whole batch.
            return function(*arguments, **keywords)

    return cast(_Function, in_slices)
