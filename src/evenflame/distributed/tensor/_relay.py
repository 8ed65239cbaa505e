"""Adding rows that are cut among ranks into a table, as the gradient of an embedding does.

Rows accumulate from first to last, so the table goes from rank to rank, and each adds its own. It travels in slices
of columns, so that all ranks are soon at work. What a rank sends is then the table's size, however large the batch.
"""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core import dtypes
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.gathering import Scatter
from evenflame._ops.views import replaced
from evenflame.distributed._point_to_point import Reception, isend
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._dtensor import DTensor, local_of, relocate
from evenflame.distributed.tensor._geometry import REPLICATE, Placements
from evenflame.distributed.tensor._layout import layout_of, placements_on
from evenflame.distributed.tensor.placement_types import Shard


def relay_dim(primitive: Scatter, operands: Sequence[TensorType], mesh: DeviceMesh, of_rows: Placements) -> int | None:
    """The dimension of the mesh that cuts the rows, if a relay sends less than trading rows for columns would."""
    table, index, rows = operands
    cutting = [mesh_dim for mesh_dim, cut in enumerate(of_rows) if not cut.is_replicate() and mesh.shape[mesh_dim] > 1]
    if table.ndim != 2 or primitive.dim or len(cutting) != 1 or not of_rows[cutting[0]].is_shard(0):
        return None
    ranks = mesh.shape[cutting[0]]
    traded = (rows.numel * rows.dtype.itemsize / ranks + index.shape[0] * index.dtype.itemsize) * (ranks - 1) / ranks
    return cutting[0] if table.numel * dtypes.at_least_float32(table.dtype).itemsize < traded else None


def relayed_scatter(
    primitive: Scatter, mesh: DeviceMesh, mesh_dim: int, table: Tensor, index: Tensor, rows: DTensor
) -> DTensor:
    group, whole = mesh.get_group(mesh_dim), (REPLICATE,) * mesh.ndim
    me, last, tag, wide = group.rank(), group.size() - 1, group._next_turn(), dtypes.at_least_float32(table.dtype)
    by_rows = layout_of(mesh, replaced(whole, mesh_dim, placements_on(mesh, rows._layout)[mesh_dim]))
    own_rows, start = local_of(relocate(rows, by_rows)), local_of(relocate(table, layout_of(mesh, whole)))
    is_one_column = not index.stride(1)  # Then moving it need not write out its copies.
    places = relocate(index[:, :1] if is_one_column else index, by_rows)
    own_index, sends = local_of(places).expand(own_rows.shape), []
    for owner in range(group.size()):
        columns = slice(*Shard(1)._run(table.shape[1], group.size(), owner))
        running = start[:, columns].to(wide)
        if me:
            Reception(running := running.new_empty(running.shape), group, None, me - 1, tag).wait()
        running = primitive(running, own_index[:, columns], own_rows[:, columns].to(wide))
        if me < last:
            sends.append(isend(running, None, group, tag, me + 1))
        elif owner < last:
            sends.append(isend(running.to(table.dtype), None, group, (tag, "finished"), owner))
    if me < last:
        width = len(range(*Shard(1)._run(table.shape[1], group.size(), me)))
        Reception(running := start.new_empty(len(table), width), group, None, last, (tag, "finished")).wait()
    for work in filter(None, sends):
        work.wait()
    return DTensor.from_local(running.to(table.dtype), mesh, replaced(whole, mesh_dim, Shard(1)), shape=table.shape)
