"""The max pools under the names that always return indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._core.operators import parameter_names
from evenflame._core.tensor import Tensor
from evenflame._ops.pooling import fractional, maximum


def _with_indices(pool: Callable[..., Any]) -> Callable[..., tuple[Tensor, Tensor]]:
    def indexed(*arguments: Any, **keywords: Any) -> tuple[Tensor, Tensor]:
        named = dict(zip(parameter_names(pool), arguments, strict=False))
        return pool(**{**named, **keywords, "return_indices": True})

    indexed.__name__ = indexed.__qualname__ = f"{pool.__name__}_with_indices"
    indexed.__doc__ = f"`{pool.__name__}` with `return_indices=True`."
    return indexed


max_pool1d_with_indices = _with_indices(maximum.max_pool1d)
max_pool2d_with_indices = _with_indices(maximum.max_pool2d)
max_pool3d_with_indices = _with_indices(maximum.max_pool3d)
adaptive_max_pool1d_with_indices = _with_indices(maximum.adaptive_max_pool1d)
adaptive_max_pool2d_with_indices = _with_indices(maximum.adaptive_max_pool2d)
adaptive_max_pool3d_with_indices = _with_indices(maximum.adaptive_max_pool3d)
fractional_max_pool2d_with_indices = _with_indices(fractional.fractional_max_pool2d)
fractional_max_pool3d_with_indices = _with_indices(fractional.fractional_max_pool3d)
