"""Views without the sharing: `*_copy` reads a view into new memory, and `*_scatter` writes one into a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core import devices
from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor
from evenflame._ops import reshaping, slicing
from evenflame._ops.factories import checked_geometry


def _slice(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return slicing.sliced(input, input._existing_dim("slice", dim), slice(start, end, step))


def _alias(input: Tensor) -> Tensor:
    return input


def _publish_copy(name: str, view: Callable[..., Any]) -> None:
    def fresh(x: Tensor) -> Tensor:
        return x.clone(memory_format=devices.contiguous_format)

    def definition(input: Tensor, *arguments: Any, **keywords: Any) -> Any:
        result = view(input, *arguments, **keywords)
        return fresh(result) if isinstance(result, Tensor) else tuple(map(fresh, result))

    vars(definition)["__wrapped__"] = view  # For its signature.
    definition.__doc__ = f"Return what `{name}` shows, in new memory."
    operator(method=name == "narrow", name=f"{name}_copy")(definition)


for _name in ("as_strided", "detach", "expand", "permute", "squeeze", "t", "transpose", "unsqueeze", "view"):
    _publish_copy(_name, getattr(reshaping, _name))
for _name in ("diagonal", "narrow", "select", "unbind", "unfold"):
    _publish_copy(_name, getattr(slicing, _name))
_publish_copy("split_with_sizes", ops.split)
_publish_copy("split", ops.split)
_publish_copy("slice", _slice)
_publish_copy("alias", _alias)


def _with_view_replaced(name: str, input: Tensor, view: Callable[[Tensor], Tensor], src: Tensor) -> Tensor:
    result = input.clone()
    if (window := view(result)).shape != src.shape:
        raise RuntimeError(f"{name}: src has shape {list(src.shape)}, but its place has {list(window.shape)}.")
    window.copy_(src)
    return result


@operator
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """Return `input` with `src` in the place of `input.select(dim, index)`."""
    return _with_view_replaced("select_scatter", input, lambda x: x.select(dim, index), src)


@operator
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """Return `input` with `src` in the place of a slice of `dim`."""
    return _with_view_replaced("slice_scatter", input, lambda x: _slice(x, dim, start, end, step), src)


@operator
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return `input` with `src` in the place of a diagonal."""
    return _with_view_replaced("diagonal_scatter", input, lambda x: x.diagonal(offset, dim1, dim2), src)


@operator
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Return `input` with `src` in the place of a window on its storage. Where that overlaps itself, the last wins."""
    shape, strides = checked_geometry("as_strided_scatter", size, stride)
    if src.shape != shape:
        raise RuntimeError(f"as_strided_scatter: src has shape {list(src.shape)}, but size is {list(shape)}.")
    own = input.storage_offset()
    count = input._storage.size // input.itemsize
    places = ops.arange(count, device=input.device)
    window = places.as_strided(shape, strides, own if storage_offset is None else storage_offset)
    memory = input.as_strided([count], [1], 0).put(window, src.to(input.dtype))
    return memory.as_strided(input.shape, input.stride(), own)
