"""New DTensors. Each rank makes only its own shard, and nothing is communicated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

from evenflame._core import devices
from evenflame._core.operators import ops
from evenflame._core.shapes import as_sizes
from evenflame._core.tensor import Tensor
from evenflame._ops.factories import Empty, dtype_for, new_type
from evenflame.distributed.device_mesh import DeviceMesh, _mesh_or_default
from evenflame.distributed.tensor._dtensor import DTensor
from evenflame.distributed.tensor._geometry import checked_placements, without_partial
from evenflame.distributed.tensor._layout import layout_of
from evenflame.distributed.tensor.placement_types import Placement


class Options(TypedDict, total=False):
    """The keywords that every constructor takes. Placements default to Replicate, and the mesh to all ranks."""

    dtype: Any
    layout: Any
    requires_grad: bool
    device_mesh: DeviceMesh | None
    placements: Sequence[Placement] | None


def _made(
    size: Sequence[Any], fill: Callable[[Tensor], Tensor], options: Options, default_dtype: Any = None
) -> DTensor:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(
            f"unexpected arguments {sorted(unknown)}. These are taken: {', '.join(Options.__annotations__)}."
        )
    plain = new_type(as_sizes(size), {"dtype": options.get("dtype"), "layout": options.get("layout")}, default_dtype)
    mesh = _mesh_or_default(options.get("device_mesh"))
    placements = checked_placements(options.get("placements"), mesh, plain.ndim)
    layout = layout_of(mesh, without_partial(placements), devices.usable_device(None))
    x: Any = fill(Empty(plain.changed(place=layout))())
    return x.redistribute(placements=placements).requires_grad_(options.get("requires_grad", False))


def full(size: Sequence[int] | int, fill_value: Any, **options: Unpack[Options]) -> DTensor:
    """Return a DTensor with `fill_value` everywhere, whose kind decides the default dtype."""
    if isinstance(fill_value, Tensor):
        fill_value = fill_value.detach()
    return _made([size], lambda x: x.fill_(fill_value), options, dtype_for(fill_value))


def empty(*size: Any, **options: Unpack[Options]) -> DTensor:
    """Return a DTensor whose values are arbitrary."""
    return _made(size, lambda x: x, options)


def zeros(*size: Any, **options: Unpack[Options]) -> DTensor:
    """Return a DTensor full of zeros."""
    return _made(size, lambda x: x.zero_(), options)


def ones(*size: Any, **options: Unpack[Options]) -> DTensor:
    """Return a DTensor full of ones."""
    return _made(size, lambda x: x.fill_(1), options)


def rand(*size: Any, **options: Unpack[Options]) -> DTensor:
    """Return what `evenflame.rand` would, as a DTensor. Every rank must have the same seed."""
    return _made(size, ops.rand_like, options)


def randn(*size: Any, **options: Unpack[Options]) -> DTensor:
    """Return what `evenflame.randn` would, as a DTensor. Every rank must have the same seed."""
    return _made(size, ops.randn_like, options)
