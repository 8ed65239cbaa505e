"""Mapping a function over a dimension."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.pytree import tree_leaves as leaves
from evenflame._core.pytree import tree_map_broadcast as mapped
from evenflame._core.tensor import Tensor
from evenflame.random import get_rng_state, set_rng_state


def _slices(x: Any, dim: int | None) -> Any:
    if dim is not None and not (isinstance(x, Tensor) and -x.ndim <= dim < x.ndim):
        raise ValueError(f"vmap: a {getattr(x, '_type', type(x).__name__)} has no dimension {dim}. Give it None.")
    return None if dim is None else iter(x.unbind(dim))


def _stacked(first: Any, dim: int | None, *others: Any) -> Any:
    if dim is not None and not isinstance(first, Tensor):
        raise ValueError(f"vmap: the function must return tensors, but gave {type(first).__name__}.")
    return first if dim is None else ops.stack([first, *others], dim)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Return `func` applied to each slice of its arguments, with the results stacked.

    The slices run one at a time, which is within any `chunk_size`.
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"vmap: randomness must be 'error', 'same' or 'different', but got {randomness!r}.")

    @functools.wraps(func, updated=())
    def over_slices(*arguments: Any, **keywords: Any) -> Any:
        slices = mapped(_slices, arguments, in_dims)
        sizes = set(leaves(mapped(lambda x, dim: None if dim is None else x.shape[dim], arguments, in_dims))) - {None}
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped dimensions must have one size, but got {sorted(sizes)}.")
        if not (count := sizes.pop()):
            raise NotImplementedError("vmap: an empty dimension cannot be mapped.")
        results, state = [], get_rng_state()
        for _ in range(count):
            if randomness == "same":
                set_rng_state(state)
            results.append(func(*mapped(lambda x, it: x if it is None else next(it), arguments, slices), **keywords))
        if randomness == "error" and not ops.equal(state, get_rng_state()):
            raise RuntimeError("vmap: the function draws random numbers. Pass randomness='same' or 'different'.")
        is_wrapped = isinstance(results[0], Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
        return mapped(_stacked, results[0], out_dims[0] if is_wrapped else out_dims, *results[1:])

    return over_slices


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the parameters and the buffers of like modules, each stacked into a new leaf, for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected one or more modules of the same class and mode.")

    def stacked(*tensors: Tensor) -> Tensor:
        return ops.stack(tensors).detach().requires_grad_(tensors[0].requires_grad)

    parameters = mapped(stacked, *(dict(model.named_parameters()) for model in models))
    return parameters, mapped(stacked, *(dict(model.named_buffers()) for model in models))
