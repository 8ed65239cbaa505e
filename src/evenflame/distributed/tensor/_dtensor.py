"""The DTensor. Its shape, strides and offset are those of the whole, and `_local` holds this rank's values."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from evenflame._core.devices import preserve_format
from evenflame._core.graph import Gradients, Node, attach, edge_of, unattached
from evenflame._core.modes import modes
from evenflame._core.overrides import disabled_torch_function
from evenflame._core.storage import Storage
from evenflame._core.tensor import NO_AUTOGRAD_STATE, Tensor, uninitialised
from evenflame._core.types import Place, TensorType, tensor_type
from evenflame._ops.pickling import user_attributes
from evenflame.distributed._collectives import broadcast
from evenflame.distributed._objects import from_everyone
from evenflame.distributed._unrecorded import unrecorded
from evenflame.distributed.device_mesh import DeviceMesh, _mesh_or_default
from evenflame.distributed.tensor._arrivals import cloned
from evenflame.distributed.tensor._geometry import (
    REPLICATE,
    Placements,
    checked_placements,
    local_shape,
    piece_type,
    without_partial,
)
from evenflame.distributed.tensor._layout import Layout, layout_of, move_between
from evenflame.distributed.tensor._moves import Move
from evenflame.distributed.tensor.placement_types import Partial, Placement, Shard, _ShardAt

PICKLE_VERSION = 1


class WholeStorage(Storage):
    """The memory that one process would have. No rank has it, but views share it, and so are known to overlap."""

    owner, address, version, escaped, read_only, derived = None, 0, 0, False, False, None
    writes = 0

    def __init__(self, type: TensorType, local: Tensor) -> None:
        self.type, self.local, self.size = type, local, type.extent

    def grow(self, size: int) -> NoReturn:
        raise NotImplementedError("a DTensor cannot be resized.")


class DTensor(Tensor):
    """A tensor that is spread over the ranks of a mesh. Every rank must make the same calls on it, in one order."""

    __module__ = "evenflame.distributed.tensor"
    __slots__ = ("_local", "_mirror")
    __torch_function__ = staticmethod(disabled_torch_function)

    _local: Tensor
    _mirror: Any
    """For a view that had to be communicated, what keeps it in step with its base."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> DTensor:
        raise TypeError("make a DTensor with distribute_tensor, DTensor.from_local or a constructor such as full.")

    @property
    def _layout(self) -> Layout:
        return self._type.place  # type: ignore[return-value]

    @property
    def device_mesh(self) -> DeviceMesh:
        return self._layout.mesh

    @property
    def placements(self) -> Placements:
        return self._layout.placements

    @property
    def _local_tensor(self) -> Tensor:
        if self._mirror is not None:
            self._mirror.refresh()
        return self._local

    @staticmethod
    def from_local(
        local_tensor: Tensor,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        *,
        run_check: bool = False,
        shape: Sequence[int] | None = None,
        stride: Sequence[int] | None = None,
        grad_placements: Sequence[Placement] | None = None,
    ) -> DTensor:
        """Return the DTensor of which each rank has given its piece. Uneven shards need `shape`.

        Nothing is communicated, unless `run_check` asks to compare shapes and copy replicas from the first rank.
        """
        if isinstance(local_tensor, DTensor) or not isinstance(local_tensor, Tensor):
            raise RuntimeError(f"from_local: expected a plain tensor, but got a {type(local_tensor).__name__}.")
        mesh = _mesh_or_default(device_mesh)
        cuts = checked_placements(placements, mesh, local_tensor.ndim)
        sizes = whole_shape(local_tensor.shape, mesh, cuts) if shape is None else tuple(shape)
        whole = tensor_type(local_tensor.dtype, sizes, stride, layout_of(mesh, cuts, local_tensor.device))
        whole = whole if whole.is_dense else whole.new()
        if mesh._coordinate is None:
            local_tensor = local_tensor.new_empty(0)
        elif run_check:
            _make_consistent(local_tensor, whole, mesh, cuts)
        of_grad = without_partial(cuts) if grad_placements is None else grad_placements
        return regarded_as(local_tensor, whole, layout_of(mesh, checked_placements(of_grad, mesh, whole.ndim)))

    def to_local(self, *, grad_placements: Sequence[Placement] | None = None) -> Tensor:
        """Return this rank's piece, sharing its memory. `grad_placements` says how the pieces' gradients lie."""
        mesh, cuts = self.device_mesh, without_partial(self.placements) if grad_placements is None else grad_placements
        of_grad = self._type.new().changed(place=layout_of(mesh, checked_placements(cuts, mesh, self.ndim)))
        local = unattached(self._local_tensor)
        local._counter, self._storage.escaped = self._counter, True
        return with_gradient(local, self, lambda grad: regarded_as(grad, of_grad))

    def full_tensor(self, *, grad_placements: Sequence[Placement] | None = None) -> Tensor:
        """Return the whole as a plain tensor, on every rank."""
        return self.redistribute(placements=[REPLICATE] * self.device_mesh.ndim).to_local(
            grad_placements=grad_placements
        )

    def redistribute(
        self,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        *,
        async_op: bool = False,
        forward_dtype: Any = None,
    ) -> DTensor:
        """Return the same values with other placements, on this mesh or another part of the same one."""
        if placements is None:
            raise RuntimeError("redistribute: placements must be given.")
        mesh = device_mesh or self.device_mesh
        target = layout_of(mesh, checked_placements(placements, mesh, self.ndim), self.device)
        return relocate(self if forward_dtype is None else self.to(forward_dtype), target)

    def _array(self) -> np.ndarray:
        for observer in modes.stack.observers:
            observer.read(self)
        with unrecorded():
            return self.full_tensor()._array()

    def item(self) -> Any:
        with unrecorded():
            return self.full_tensor().item()

    def _refuse_address(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise RuntimeError("a DTensor's values are not in one memory. Use full_tensor() or to_local() first.")

    numpy = __array__ = __dlpack__ = data_ptr = untyped_storage = _refuse_address

    def _become(self, other: Tensor) -> None:
        if not isinstance(other, DTensor):
            raise RuntimeError("a DTensor cannot take the data of a plain tensor. Use copy_ or distribute_tensor.")
        Tensor._rebind(self, other._storage, other._offset, other._type)
        self._local, self._mirror = other._local, other._mirror

    def __deepcopy__(self, memo: dict[int, Any]) -> DTensor:
        if not self.is_leaf:
            raise RuntimeError("only leaf tensors support deepcopy. Use detach() or clone().")
        memo[id(self)] = twin = _rebuild_dtensor(*self.__reduce_ex__(0)[1])
        vars(twin).update(copy.deepcopy(user_attributes(self), memo))
        twin._grad = copy.deepcopy(self._grad, memo)
        return twin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Only this rank's piece is stored."""
        state = self._local_tensor.clone(), self.device_mesh, self.placements, tuple(self.shape), self.requires_grad
        return _rebuild_dtensor, (PICKLE_VERSION, *state), user_attributes(self) or None

    def __repr__(self) -> str:
        return f"DTensor(local_tensor={self._local}, device_mesh={self.device_mesh}, placements={self.placements})"


def _rebuild_dtensor(
    version: int, local: Tensor, mesh: DeviceMesh, placements: Placements, shape: Sequence[int], requires_grad: bool
) -> DTensor:
    """Stored pickles name this function, so it must stay here and keep reading every version."""
    if version > PICKLE_VERSION:
        raise RuntimeError(f"this DTensor was pickled in format {version}, by a newer evenflame. Upgrade to read it.")
    return DTensor.from_local(local, mesh, placements, shape=shape).requires_grad_(requires_grad)


def _on_the_mesh(name: str) -> None:
    """`x.new_zeros(...)` and its kin give DTensors that are the same on every rank."""

    @functools.wraps(make := getattr(Tensor, name))
    def new(self: DTensor, *arguments: Any, **keywords: Any) -> DTensor:
        made = make(self, *arguments, **keywords)
        layout = layout_of(self.device_mesh, (REPLICATE,) * self.device_mesh.ndim, made.device)
        return assemble(made._type.changed(place=layout), unattached(made)).requires_grad_(made.requires_grad)

    setattr(DTensor, name, new)


for _name in ("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"):
    _on_the_mesh(_name)

_new_object = object.__new__


def assemble(whole: TensorType, local: Tensor, storage: Storage | None = None, offset: int = 0) -> DTensor:
    """The caller vouches that `local` has no history, and is this rank's piece in the order of `whole`."""
    x = _new_object(DTensor)
    x._storage = x._counter = storage or WholeStorage(whole, local)
    x._offset, x._type, x._requires_grad, x._local = offset, whole, False, local
    x._node = x._base = x._base_node = x._mirror = None
    x._output_index, x._autograd = 0, NO_AUTOGRAD_STATE
    return x


def local_of(x: Tensor) -> Tensor:
    return x._local_tensor if isinstance(x, DTensor) else x


def laid_out(local: Tensor, wanted: TensorType) -> Tensor:
    """`local`, or if its strides are not the wanted ones, a copy."""
    if local._type is wanted:
        return local
    steps = zip(wanted.shape, wanted.strides, local._type.strides, strict=True)
    if not wanted.numel or all(size == 1 or x == y for size, x, y in steps):
        return local
    with unrecorded():
        return uninitialised(wanted).copy_(local)


def whole_shape(shape: Sequence[int], mesh: DeviceMesh, placements: Placements) -> tuple[int, ...]:
    """The shape of which even shards have `shape`."""
    sizes = list(shape)
    for cut, ranks in zip(placements, mesh.shape, strict=True):
        if isinstance(cut, Shard):
            sizes[cut.dim] = cut.runs[-1][1] if isinstance(cut, _ShardAt) else sizes[cut.dim] * ranks
    return tuple(sizes)


def _make_consistent(local: Tensor, whole: TensorType, mesh: DeviceMesh, placements: Placements) -> None:
    if len(set(found := from_everyone(mesh._group(range(mesh.ndim)), repr(whole), "from_local"))) > 1:
        raise ValueError(f"from_local: the ranks' pieces imply different tensors, {found}. Uneven shards need shape=.")
    for mesh_dim, placement in enumerate(placements):
        if placement.is_replicate():
            broadcast(local, group=mesh.get_group(mesh_dim), group_src=0)


class RedistributeBackward(Node):
    __slots__ = ("rule",)

    def __init__(self, source: Tensor, result: Tensor, rule: Callable[[Tensor], Tensor]) -> None:
        super().__init__((edge_of(source),), (result._type,))
        self.rule = rule

    def backward(self, grads: Gradients, needs: Sequence[bool]) -> Gradients:
        return [None if grad is None else self.rule(grad) for grad in grads]


def with_gradient(result: Any, source: Tensor, rule: Callable[[Tensor], Tensor] = lambda grad: grad) -> Any:
    if modes.grad and source.requires_grad:
        attach(result, RedistributeBackward(source, result, rule), 0)
    return result


def _wrapped(local: Tensor, whole: TensorType, source: Tensor) -> Tensor:
    """A tensor of type `whole`, from a piece that may be `source`'s own memory."""
    local = unattached(laid_out(local, piece_type(whole, local._type.shape)))
    result = assemble(whole, local) if isinstance(whole.place, Layout) else local
    if local._storage is local_of(source)._storage:
        result._counter = source._counter
        for alias in (result, source):
            if isinstance(alias, DTensor):
                alias._storage.escaped = True
    return result


def relocate(x: Tensor, target: Place) -> Any:
    """The same values in another place, which may be a plain tensor's."""
    local, (move, whole, is_one_number) = local_of(x), _plan_relocation(x._type, target)
    if move is not None:
        with unrecorded():
            moved = move(local)
            # A piece of a larger tensor would keep all of it alive.
            is_part = moved._storage is local._storage and moved.shape != local.shape and any(moved.stride())
            local = cloned(moved) if is_part else moved
    return with_gradient(assemble(whole, unattached(local)) if is_one_number else _wrapped(local, whole, x), x)


@functools.lru_cache(maxsize=4096)
def _plan_relocation(x: TensorType, target: Place) -> tuple[Move | None, TensorType, bool]:
    # The gradient of a sum is one number expanded, and writing it out would only cost time.
    is_expanded = x.numel > 1 and not any(x.strides)
    is_one_number = is_expanded and isinstance(target, Layout) and _has_no_partial(x.place, target)
    whole = (x if is_one_number else x.in_format(preserve_format)).changed(place=target)
    return move_between(x, x.place, target), whole, is_one_number


def _has_no_partial(*places: Place) -> bool:
    return all(x.placements == without_partial(x.placements) for x in places if isinstance(x, Layout))


def regarded_as(x: Tensor, whole: TensorType, of_grad: Place | None = None) -> Any:
    """The tensor of type `whole` that has the same pieces as `x`. On the way back, a gradient moves to `of_grad`."""
    place, local, before = whole.place, local_of(x), x._type.new()
    shape = local_shape(whole.shape, place.mesh, place.placements) if isinstance(place, Layout) else whole.shape
    if local.shape != shape:
        raise RuntimeError(f"this rank's piece of {whole} must have shape {list(shape)}, but has {list(local.shape)}.")

    def backward(grad: Tensor) -> Tensor:
        grad = grad if of_grad in (None, grad._type.place) else relocate(grad, of_grad)
        return regarded_as(_share_of_a_term(grad, place), before)

    whole = whole.changed(x.dtype, place.on(x.device))
    return with_gradient(_wrapped(local, whole, x), x, backward)


def _share_of_a_term(grad: Tensor, place: Place) -> Tensor:
    if isinstance(place, Layout):
        for placement, ranks in zip(place.placements, place.mesh.shape, strict=True):
            if isinstance(placement, Partial) and placement.reduce_op != "sum":
                if placement.reduce_op != "avg":
                    raise NotImplementedError(f"the terms of {placement!r} have no gradient here.")
                grad = grad / ranks
    return grad
