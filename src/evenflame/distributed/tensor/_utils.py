"""A helper that libraries import by PyTorch's name for it."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._geometry import box_of, checked_placements, sizes_of
from evenflame.distributed.tensor.placement_types import Placement


def compute_local_shape_and_global_offset(
    global_shape: Sequence[int], mesh: DeviceMesh, placements: Sequence[Placement], skip_offset: bool = False
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the shape of this rank's piece, and where in the whole it starts."""
    if mesh._coordinate is None:
        return (0,), ()
    box = box_of(global_shape, mesh, checked_placements(placements, mesh, len(global_shape)))
    return sizes_of(box), () if skip_offset else tuple(run.start for run in box)
