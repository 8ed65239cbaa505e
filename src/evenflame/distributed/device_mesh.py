"""Ranks arranged in a grid."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributed._groups import ProcessGroup, init_process_group, is_initialized, shared_group, world

__all__ = ["DeviceMesh", "init_device_mesh"]


class DeviceMesh:
    """A grid of ranks, whose dimensions may have names. `mesh["name"]` is the sub-mesh through this rank.

    Inside `with mesh:`, it is the default wherever a mesh may be left out.
    """

    _entered: ClassVar[list[DeviceMesh]] = []

    def __init__(self, device_type: str, mesh: Any, *, mesh_dim_names: Sequence[str] | None = None) -> None:
        if device_type != "cpu":
            raise RuntimeError(f"a mesh's device type must be 'cpu', but got {device_type!r}.")
        if not is_initialized():
            init_process_group()
        ranks = np.array(mesh.tolist() if isinstance(mesh, Tensor) else mesh, dtype=np.int64, ndmin=1)
        listed = ranks.ravel().tolist()
        if not listed or len(set(listed)) != len(listed) or not set(listed) <= set(world()._ranks):
            raise RuntimeError(f"a mesh needs distinct ranks below {world().size()}, but got {ranks.tolist()}.")
        names = None if mesh_dim_names is None else tuple(mesh_dim_names)
        if names is not None and not len(names) == len(set(names)) == ranks.ndim:
            raise RuntimeError(f"a mesh of {ranks.ndim} dimensions needs as many distinct names, but got {names}.")
        self.device_type, self.mesh_dim_names, self._ranks = device_type, names, ranks
        self._rank = world().rank()
        found = np.argwhere(ranks == self._rank).tolist()
        self._coordinate = tuple(found[0]) if found else None
        self._root, self._root_dims = self, tuple(range(ranks.ndim))
        """The mesh that this was cut from, and which of its dimensions these are."""
        self._submeshes = {self._root_dims: self}
        self._layouts: dict[Any, Any] = {}
        self._members: dict[tuple[int, ...], tuple[int, ...]] = {}
        self._flattened: dict[str, DeviceMesh] = {}

    @property
    def mesh(self) -> Tensor:
        return ops.tensor(self._ranks, dtype=dtypes.int32, device="cpu")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._ranks.shape

    @property
    def ndim(self) -> int:
        return self._ranks.ndim

    def size(self, mesh_dim: int | str | None = None) -> int:
        """Return the number of ranks along a dimension, or in all."""
        return self._ranks.size if mesh_dim is None else self.shape[self._dim(mesh_dim)]

    def get_rank(self) -> int:
        """Return this process's global rank."""
        return self._rank

    def get_coordinate(self) -> list[int] | None:
        """Return this rank's position, or None if it is not in the mesh."""
        return None if self._coordinate is None else list(self._coordinate)

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        """Return this rank's position along a dimension."""
        return self._own_coordinate()[self._dim(mesh_dim)]

    def get_group(self, mesh_dim: int | str | None = None) -> ProcessGroup:
        """Return the group of the ranks along a dimension, through this rank."""
        return self._group([self._dim(mesh_dim)])

    def get_all_groups(self) -> list[ProcessGroup]:
        """Return the group along each dimension."""
        return [self.get_group(dim) for dim in range(self.ndim)]

    @staticmethod
    def from_group(group: ProcessGroup, device_type: str, *, mesh_dim_names: Sequence[str] | None = None) -> DeviceMesh:
        """Return the one-dimensional mesh of a group's ranks."""
        return DeviceMesh(device_type, group._ranks, mesh_dim_names=mesh_dim_names)

    def __getitem__(self, mesh_dim_names: str | Sequence[str]) -> DeviceMesh:
        names = [mesh_dim_names] if isinstance(mesh_dim_names, str) else list(mesh_dim_names)
        if len(names) == 1 and names[0] in self._root._flattened:
            return self._root._flattened[names[0]]
        if self.mesh_dim_names is None:
            raise RuntimeError("only a mesh with mesh_dim_names has sub-meshes.")
        dims = [self._root_dims[self._dim(name)] for name in names]
        if not dims or dims != sorted(set(dims)):
            raise KeyError(f"a sub-mesh takes some of {self.mesh_dim_names}, in that order, but got {tuple(names)}.")
        return self._along(dims)

    def _flatten(self, mesh_dim_name: str | None = None) -> DeviceMesh:
        """The same ranks in one dimension. PyTorch programs call it by this name."""
        name = mesh_dim_name or "_".join(self.mesh_dim_names or ())
        return self._root._flattened.setdefault(name, DeviceMesh("cpu", self._ranks.ravel(), mesh_dim_names=[name]))

    def _along(self, root_dims: Iterable[int]) -> DeviceMesh:
        """The sub-mesh of the root that has those of its dimensions."""
        root, dims = self._root, tuple(sorted(root_dims))
        if dims not in root._submeshes:
            names = root.mesh_dim_names and [root.mesh_dim_names[dim] for dim in dims]
            made = root._submeshes[dims] = DeviceMesh("cpu", root._ranks_along(dims), mesh_dim_names=names)
            made._root, made._root_dims = root, dims
        return root._submeshes[dims]

    def _ranks_along(self, dims: Sequence[int]) -> np.ndarray:
        return self._ranks[tuple(slice(None) if dim in dims else at for dim, at in enumerate(self._own_coordinate()))]

    def _group(self, dims: Sequence[int]) -> ProcessGroup:
        if (ranks := self._members.get(key := tuple(dims))) is None:
            ranks = self._members[key] = tuple(self._ranks_along(dims).ravel().tolist())
        return shared_group(ranks)

    def _own_coordinate(self) -> tuple[int, ...]:
        if self._coordinate is None:
            raise RuntimeError(f"rank {self._rank} is not in {self}.")
        return self._coordinate

    def _dim(self, mesh_dim: int | str | None) -> int:
        if isinstance(mesh_dim, str):
            if mesh_dim not in (names := self.mesh_dim_names or ()):
                raise KeyError(f"the mesh has no dimension {mesh_dim!r}. Its names are {names}.")
            return names.index(mesh_dim)
        if not (self.ndim == 1 if mesh_dim is None else -self.ndim <= mesh_dim < self.ndim):
            raise RuntimeError(f"mesh_dim must be one of the mesh's {self.ndim} dimensions, but got {mesh_dim}.")
        return (mesh_dim or 0) % self.ndim

    def _has_ranks_of(self, other: DeviceMesh) -> bool:
        return self is other or np.array_equal(self._ranks, other._ranks)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, DeviceMesh) and self._has_ranks_of(other) and self.mesh_dim_names == other.mesh_dim_names
        )

    def __hash__(self) -> int:
        return hash((self._ranks.tobytes(), self.mesh_dim_names))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_mesh, (self._root._ranks.tolist(), self._root.mesh_dim_names, self._root_dims)

    def __deepcopy__(self, memo: dict[int, Any]) -> DeviceMesh:
        return self

    def __enter__(self) -> DeviceMesh:
        self._entered.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop()

    def __repr__(self) -> str:
        names = f", mesh_dim_names={self.mesh_dim_names}" if self.mesh_dim_names else ""
        return f"DeviceMesh('cpu', {self._ranks.tolist()}{names})"


def _rebuild_mesh(ranks: Any, names: Sequence[str] | None, dims: Sequence[int]) -> DeviceMesh:
    return DeviceMesh("cpu", ranks, mesh_dim_names=names)._along(dims)


def init_device_mesh(
    device_type: str, mesh_shape: Sequence[int], *, mesh_dim_names: Sequence[str] | None = None
) -> DeviceMesh:
    """Arrange all ranks in a grid of `mesh_shape`, in row-major order. It joins the job if that is still to do."""
    if not is_initialized():
        init_process_group()
    if math.prod(mesh_shape) > world().size() or min(mesh_shape, default=0) < 1:
        raise RuntimeError(f"a mesh of shape {tuple(mesh_shape)} cannot be made of {world().size()} ranks.")
    return DeviceMesh(device_type, np.arange(math.prod(mesh_shape)).reshape(mesh_shape), mesh_dim_names=mesh_dim_names)


_lines: dict[int, DeviceMesh] = {}


def _mesh_or_default(mesh: DeviceMesh | None) -> DeviceMesh:
    """The given mesh, or else the entered one, or else all ranks in a line."""
    if mesh is not None and not isinstance(mesh, DeviceMesh):
        raise TypeError(f"expected a DeviceMesh, but got {type(mesh).__name__}.")
    if mesh is not None or DeviceMesh._entered:
        return mesh or DeviceMesh._entered[-1]
    if not is_initialized():
        init_process_group()
    if (size := world().size()) not in _lines:
        _lines[size] = init_device_mesh("cpu", (size,))
    return _lines[size]
