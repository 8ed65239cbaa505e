"""The place of a DTensor: a mesh, and a placement along each of its dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core import devices
from evenflame._core.execution import Runner
from evenflame._core.modes import modes
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, META, Place, TensorType
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._arrivals import background
from evenflame.distributed.tensor._geometry import REPLICATE, Placements, common_mesh, seen_on, without_partial
from evenflame.distributed.tensor._moves import Move, plan_move


class Layout(Place):
    """Made by `layout_of`, which returns one object for equal arguments."""

    def __init__(self, mesh: DeviceMesh, placements: Placements, device: devices.device) -> None:
        super().__init__(device, META.priority + 1)
        self.mesh, self.placements = mesh, placements

    def runner(self, primitive: Primitive, operands: Sequence[Any], targets: Sequence[Any] | None) -> Runner:
        from evenflame.distributed.tensor._planning import plan_call  # It needs DTensor, which needs this class.

        return plan_call(self, primitive, operands, targets)

    def on(self, device: devices.device) -> Layout:
        return layout_of(self.mesh, self.placements, device)

    def deliver(self, grad: Tensor, place: Place, leaf: Tensor | None) -> Tensor:
        """A gradient lies as its tensor does, except that every term of a Partial gets all of it."""
        from evenflame.distributed.tensor._dtensor import relocate
        from evenflame.distributed.tensor._updates import gradient_for

        if isinstance(place, Layout):
            place = layout_of(place.mesh, without_partial(place.placements), place.device)
        with background:
            if leaf is not None and place is CPU:
                moved = gradient_for(leaf, grad)  # type: ignore[arg-type]
            else:
                moved = grad if grad._type.place is place else relocate(grad, place)
        if not (isinstance(place, Layout) or modes.grad):
            # Through a shared counter it would keep the DTensor alive, and a leaf would then have to copy it.
            moved._counter = moved._storage
        return moved


def layout_of(mesh: DeviceMesh, placements: Placements, device: devices.device = devices.CPU_DEVICE) -> Layout:
    if (key := (placements, device)) not in mesh._layouts:
        mesh._layouts[key] = Layout(mesh, placements, device)
    return mesh._layouts[key]


def placements_on(mesh: DeviceMesh, place: Place) -> Placements:
    """A plain tensor counts as the same on every rank."""
    return seen_on(mesh, place.mesh, place.placements) if isinstance(place, Layout) else (REPLICATE,) * mesh.ndim


def move_between(whole: TensorType, source: Place, target: Place) -> Move | None:
    if source is target or not (meshes := [place.mesh for place in (source, target) if isinstance(place, Layout)]):
        return None
    mesh = common_mesh(meshes)
    return plan_move(whole, mesh, placements_on(mesh, source), placements_on(mesh, target))
