"""From plain tensors and modules to distributed ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.devices import preserve_format
from evenflame._core.tensor import Tensor, uninitialised
from evenflame.distributed._exchange import Round, start
from evenflame.distributed._unrecorded import unrecorded
from evenflame.distributed.device_mesh import DeviceMesh, _mesh_or_default
from evenflame.distributed.tensor._dtensor import DTensor, assemble, relocate, with_gradient
from evenflame.distributed.tensor._geometry import (
    box_of,
    checked_placements,
    coordinates_along,
    window,
    without_partial,
)
from evenflame.distributed.tensor._layout import layout_of
from evenflame.distributed.tensor._pieces import local_type
from evenflame.distributed.tensor.placement_types import Placement
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter


def distribute_tensor(
    tensor: Tensor,
    device_mesh: DeviceMesh | None = None,
    placements: Sequence[Placement] | None = None,
    *,
    src_data_rank: int | None = 0,
) -> DTensor:
    """Spread the values that the mesh's rank `src_data_rank` has. With None, each rank keeps its part of its own.

    A leaf gives a new leaf. Any other tensor receives the result's gradient.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"distribute_tensor: expected a tensor, but got {type(tensor).__name__}.")
    mesh = _mesh_or_default(device_mesh)
    cuts = checked_placements(placements, mesh, tensor.ndim)
    if isinstance(tensor, DTensor):
        if (tensor.device_mesh, tensor.placements) != (mesh, cuts):
            raise ValueError(f"distribute_tensor: this is already a DTensor, as {tensor.placements}. Use redistribute.")
        return tensor
    if src_data_rank is not None and not 0 <= src_data_rank < min(mesh.shape):
        raise ValueError(f"distribute_tensor: a mesh of shape {mesh.shape} has no rank {src_data_rank}.")
    with unrecorded():
        layout = layout_of(mesh, without_partial(cuts), tensor.device)
        whole = tensor._type.in_format(preserve_format).changed(place=layout)
        result = assemble(whole, uninitialised(local_type(whole)))
        if mesh._coordinate is not None and not tensor.is_meta:
            _scatter(tensor, result, src_data_rank)
        result = relocate(result, layout_of(mesh, cuts, tensor.device))
    return result.requires_grad_(tensor.requires_grad) if tensor.is_leaf else with_gradient(result, tensor)


def _scatter(x: Tensor, result: DTensor, source: int | None) -> None:
    mesh, placements = result.device_mesh, result.placements
    if source is None:
        result._local.copy_(window(x, box_of(x.shape, mesh, placements)))
        return
    group, coordinates = mesh._group(range(mesh.ndim)), coordinates_along(mesh, range(mesh.ndim))
    root = coordinates.index((source,) * mesh.ndim)
    boxes = [box_of(x.shape, mesh, placements, at) for at in coordinates] if group.rank() == root else []
    round = Round({member: window(x, box) for member, box in enumerate(boxes)}, {root: result._local})
    name = "scatter" if any(cut.is_shard() for cut in placements) else "broadcast"
    start(group, name, f"{x._type}, to {', '.join(map(str, placements))}", [round]).wait()


def replace_parameter(module: Module, name: str, spread: Any) -> None:
    """Put a DTensor in the place of a parameter. One that modules share stays shared, if they spread it alike."""
    old: Any = module._parameters[name]
    if (new := vars(old).get("_successor")) is None or new._layout is not spread._layout:
        new = old._successor = Parameter(spread, old.requires_grad)
    module._parameters[name] = new


def replace_parameters(module: Module, spread: Callable[[str, Tensor], Tensor]) -> None:
    """Spread each of the module's own plain parameters."""
    for name, parameter in module._parameters.items():
        if parameter is not None and not isinstance(parameter, DTensor):
            replace_parameter(module, name, spread(name, parameter.detach()))


def distribute_module(
    module: Module,
    device_mesh: DeviceMesh | None = None,
    partition_fn: Callable[[str, Module, DeviceMesh], None] | None = None,
    input_fn: Callable[[Module, Any, DeviceMesh], Any] | None = None,
    output_fn: Callable[[Module, Any, DeviceMesh], Any] | None = None,
) -> Module:
    """Call `partition_fn` on each submodule, and replicate the parameters and buffers that it leaves plain.

    `input_fn` and `output_fn` may change the arguments and the result of each call.
    """
    mesh = _mesh_or_default(device_mesh)
    for name, submodule in list(module.named_modules()):
        if partition_fn is not None:
            partition_fn(name, submodule, mesh)
        replace_parameters(submodule, lambda _, x: distribute_tensor(x, mesh))
        for key, buffer in submodule._buffers.items():
            if buffer is not None and not isinstance(buffer, DTensor):
                submodule._buffers[key] = distribute_tensor(buffer, mesh)
    if input_fn is not None:
        module.register_forward_pre_hook(lambda module, inputs: input_fn(module, inputs, mesh))
    if output_fn is not None:
        module.register_forward_hook(lambda module, inputs, outputs: output_fn(module, outputs, mesh))
    return module
