"""How an operator hands over its result: into `out`, or as a tensor that the caller may overwrite."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._core.tensor import Tensor


def computed_into(
    out: Tensor, definition: Callable[..., Tensor], *arguments: Any, keeps_shape: bool = False, **keywords: Any
) -> Tensor:
    """For factories: write `definition(*arguments, **keywords)` to `out`, computing in its dtype.

    With `keeps_shape`, an `out` that has the right number of elements is filled in row-major order and not resized.
    Resizing a strided view would make it dense, and so overwrite the elements beside it.
    """
    name = definition.__name__
    if not isinstance(out, Tensor):
        raise TypeError(f"{name}: out must be a tensor, but got {type(out).__name__}.")
    requires_grad = keywords.pop("requires_grad", False)
    result = definition(*arguments, **keywords | {"dtype": keywords.get("dtype") or out.dtype})
    if keeps_shape and out.numel() == result.numel() > 0:
        result = result.view(out.shape)
    out._receive(name, result, resize=True)
    return out.requires_grad_() if requires_grad else out


def writable(result: Tensor) -> Tensor:
    """A result that our derivative reads and PyTorch's does not, so programs may change it before the backward pass."""
    return result.clone() if result._may_be_differentiated() else result
