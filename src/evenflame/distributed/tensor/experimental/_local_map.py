"""Running a function on each rank's own pieces."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from evenflame._core.pytree import tree_flatten, tree_unflatten
from evenflame._core.tensor import Tensor
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._dtensor import DTensor
from evenflame.distributed.tensor._geometry import checked_placements
from evenflame.distributed.tensor.placement_types import Placement

_Placements = Sequence[Placement] | None


@contextlib.contextmanager
def implicit_replication() -> Iterator[None]:
    """A context in which a plain tensor among DTensors counts as the same on every rank, as it does anywhere."""
    yield


def _one_for_each(name: str, given: Sequence[Any] | None, leaves: Sequence[Any]) -> Sequence[Any]:
    if given is not None and len(given) != len(leaves):
        raise ValueError(f"local_map: {name} has {len(given)} entries, but there are {len(leaves)} values.")
    return [None] * len(leaves) if given is None else given


def local_map(
    func: Callable[..., Any] | None = None,
    out_placements: _Placements | Sequence[_Placements] = None,
    in_placements: Sequence[_Placements] | None = None,
    in_grad_placements: Sequence[_Placements] | None = None,
    device_mesh: DeviceMesh | None = None,
    *,
    redistribute_inputs: bool = False,
) -> Callable[..., Any]:
    """Return a function that calls `func` on the local pieces of DTensors, and makes DTensors of its results.

    The bits are whatever `func` makes of each piece, so they may depend on the number of ranks.

    Args:
        out_placements: those of the one result, or a tuple with those of each, and None for what is not a tensor.
        in_placements: those that each positional argument must have. Without `redistribute_inputs`, others raise.
        in_grad_placements: how each argument's gradient lies, if not as the argument does.
        device_mesh: that of the results: by default, that of the first DTensor among the arguments.
    """
    if func is None:
        settings = out_placements, in_placements, in_grad_placements, device_mesh
        return lambda func: local_map(func, *settings, redistribute_inputs=redistribute_inputs)

    def local_piece(x: Any, wanted: _Placements, of_grad: _Placements) -> Any:
        if not isinstance(x, DTensor):
            return x
        if wanted is not None and x.placements != checked_placements(wanted, x.device_mesh, x.ndim):
            if not redistribute_inputs:
                raise ValueError(
                    f"local_map: expected {wanted}, but got {x.placements}. Pass redistribute_inputs=True."
                )
            x = x.redistribute(placements=wanted)
        return x.to_local(grad_placements=of_grad)

    def whole(x: Any, placements: _Placements, mesh: DeviceMesh) -> Any:
        if isinstance(x, Tensor) == (placements is None):
            raise ValueError("local_map: out_placements needs placements for each tensor, and None for the rest.")
        return x if placements is None else DTensor.from_local(x, mesh, placements)

    @functools.wraps(func)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        inputs, structure = tree_flatten(args)
        if not (meshes := [x.device_mesh for x in inputs if isinstance(x, DTensor)]):
            return func(*args, **kwargs)
        wanted = _one_for_each("in_placements", in_placements, inputs)
        of_grads = _one_for_each("in_grad_placements", in_grad_placements, inputs)
        pieces = tree_unflatten(list(map(local_piece, inputs, wanted, of_grads)), structure)
        outputs, structure = tree_flatten(func(*pieces, **kwargs))
        is_single = out_placements is None or any(isinstance(x, Placement) for x in out_placements)
        placements = _one_for_each("out_placements", [out_placements] if is_single else out_placements, outputs)
        mesh = device_mesh or meshes[0]
        return tree_unflatten([whole(x, own, mesh) for x, own in zip(outputs, placements, strict=True)], structure)

    return mapped
