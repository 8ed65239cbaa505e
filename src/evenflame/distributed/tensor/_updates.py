"""Under `shard_batch`, each rank updates only its share of a weight, and ranks gather the weight, not its gradient.

Most large gradients come out of their sums sharded. If nothing but an optimizer's elementwise rule read one in the last
step, it is left so. It and the optimizer's state remain plain tensors, which `_shares.py` makes whole if anything reads
them. So a wrong forecast costs time, and moves no bit.

Where a gradient is whole anyway, sharing the update means gathering twice. That is done only within one machine.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from evenflame._codegen.weak import WeakKeys, WeakSet
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.primitive import Primitive
from evenflame._core.storage import Storage
from evenflame._core.tensor import AutogradState, Tensor, make_tensor, uninitialised
from evenflame._core.types import CPU, TensorType
from evenflame._core.writes import write_each
from evenflame.distributed._groups import ProcessGroup
from evenflame.distributed._job import is_joined, post, seat
from evenflame.distributed._objects import from_everyone
from evenflame.distributed._work import Work
from evenflame.distributed.tensor._arrivals import (
    AbsentStorage,
    Arrival,
    absent_like,
    can_wait,
    filler_of,
    make_absent,
)
from evenflame.distributed.tensor._dtensor import DTensor, laid_out, relocate
from evenflame.distributed.tensor._layout import Layout, layout_of
from evenflame.distributed.tensor._shares import Partition, Share, keys_in_use, partition_of, withdraw_all_but
from evenflame.distributed.tensor.placement_types import Shard
from evenflame.optim._stepwise import updaters

_SMALLEST_SHARED = 1 << 18  # In bytes. Updating a smaller parameter everywhere costs less than keeping its shares.

Row = tuple[Tensor, ...]
"""A parameter, its buffers in the optimizer's state, and its gradient."""


class _Delivery(NamedTuple):
    key: Hashable
    """The same on every rank."""
    partition: Partition
    is_left_sharded: bool


_deliveries: WeakKeys[Storage, _Delivery | None] = WeakKeys()
"""For each large gradient that all ranks have worked out together, until an optimizer takes it."""
_expecting_a_share: WeakSet[AutogradState] = WeakSet()
"""The parameters whose next gradient need not be gathered."""
_unfinished_gatherings: list[Work] = []
_is_alone = contextvars.ContextVar("is_alone", default=False)


def gradient_for(leaf: Tensor, grad: DTensor) -> Tensor:
    """`grad` as a plain tensor."""
    if (partition := _partition_for(leaf, grad)) is None:
        return relocate(grad, CPU)
    is_left_sharded = leaf._autograd in _expecting_a_share and _is_sharded(grad._layout)
    if is_left_sharded:
        _expecting_a_share.discard(leaf._autograd)
        storage, local = Storage(leaf._type.extent, (None, 0)), laid_out(grad._local_tensor, partition.share_type)
        share = Share(storage, partition, make_tensor(local._storage, local._offset, partition.share_type))
        assert modes.after_backward is not None
        modes.after_backward.append(functools.partial(_keep_to_itself, share))
        plain = make_tensor(storage, 0, leaf._type)
    else:
        # Even if it has arrived already, it is absent until it is read, which is how the step knows whether it was.
        plain = relocate(grad, CPU)
        memory = plain._storage
        plain = absent_like(plain, filler_of(memory) or (lambda: (memory.owner, memory.address)))
    _deliveries[plain._storage] = _Delivery(partition.group._next_turn(), partition, is_left_sharded)
    updaters[plain._storage] = _update
    return plain


def _is_sharded(layout: Layout) -> bool:
    return any(cut.is_shard() for cut in layout.placements)


def _partition_for(leaf: Tensor, grad: DTensor) -> Partition | None:
    whole = leaf._type
    if whole.extent < _SMALLEST_SHARED or modes.grad or not can_wait():
        return None
    return _planned_partition(whole, grad._type)


@functools.lru_cache(maxsize=4096)
def _planned_partition(whole: TensorType, of_grad: TensorType) -> Partition | None:
    layout = of_grad.place
    assert isinstance(layout, Layout)
    mesh, is_usual = layout.mesh, whole.is_dense and not whole.dtype.is_complex and layout.device is CPU.device
    if not is_usual or of_grad is not whole.changed(place=layout) or any(x.is_partial() for x in layout.placements):
        return None
    if mesh._coordinate is None or mesh.size() == 1 or not post().allows_threads:
        return None
    if not _is_sharded(layout):
        dims = [dim for dim in whole.dim_order if whole.shape[dim] >= mesh.size()]
        if not (dims and _is_one_machine()):
            return None
        layout = layout_of(mesh, (Shard(dims[0]),) * mesh.ndim)
    partition = partition_of(whole, layout)
    return partition if partition.is_fair else None


def _is_one_machine() -> bool:
    return seat().local_size == seat().size


def _keep_to_itself(share: Share) -> None:
    """After the backward pass, copy a gradient that the program could still overwrite through some other tensor."""
    share.values._storage.address  # noqa: B018  Once it has arrived, nothing of ours refers to it.
    if share.values._storage.escaped or _references(share.values) > _ALONE:
        share.offer(share.values.clone())


def _references(x: Tensor) -> int:
    return sys.getrefcount(x._storage)


_ALONE = _references(make_tensor(Storage(0, (None, 0)), 0, None))  # type: ignore[arg-type]


@contextlib.contextmanager
def updating_alone() -> Iterator[None]:
    """For a caller whose ranks each step another set of parameters, so that they cannot meet in the step."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def _update(primitive: Primitive, rows: Iterable[Row], numbers: Sequence[float], count: int) -> None:
    """As `write_each`."""
    by_group: dict[ProcessGroup, list[tuple[_Delivery, Row]]] = {}
    whole_rows = []
    for row in rows:
        if (delivery := _deliveries.get(row[-1]._storage)) is None or _is_alone.get() or not is_joined():
            whole_rows.append(row)
        else:
            _deliveries[row[-1]._storage] = None
            by_group.setdefault(delivery.partition.group, []).append((delivery, row))
    for group, delivered in by_group.items():
        (possible, unread), shared_rows = _meet(group, delivered, (primitive.name, *numbers)), []
        for delivery, row in delivered:
            if delivery.key in possible and delivery.key in unread:
                _expecting_a_share.add(row[0]._autograd)
            if delivery.key in possible and (delivery.is_left_sharded or _is_one_machine()):
                shared_rows.append((delivery.partition, row))
            else:
                whole_rows.append(row)
        _update_shares(primitive, shared_rows, numbers, count)
    write_each(primitive, whole_rows, numbers, count)


def _meet(
    group: ProcessGroup, delivered: Sequence[tuple[_Delivery, Row]], rule: Hashable
) -> tuple[set[Hashable], set[Hashable]]:
    """The keys of the rows that all ranks can update in shares, and of those whose gradients no rank has read.

    No rank is reading another's shares while it is here, so afterwards each may overwrite its own.
    """
    # A parameter whose memory another one shares could be updated while that memory is being gathered.
    users = collections.Counter(row[0]._storage for _, row in delivered)
    own = (
        rule,
        {x.key for x, row in delivered if users[row[0]._storage] == 1 and _can_share(x.partition.whole, row)},
        {delivery.key for delivery, row in delivered if filler_of(row[-1]._storage) is not None},
        keys_in_use(group),
    )
    rules, possible, unread, in_use = zip(*from_everyone(group, own, "Optimizer.step"), strict=True)
    withdraw_all_but(group, set().union(*in_use))
    return set.intersection(*possible) if len(set(rules)) == 1 else set(), set.intersection(*unread)


def _can_share(whole: TensorType, row: Row) -> bool:
    if modes.stack is not EMPTY or len({x._storage for x in row}) < len(row) or row[0]._storage.read_only:
        return False
    is_alike = all(x._type is whole and type(x._storage) in (Storage, AbsentStorage) for x in row)
    return is_alike and all(map(_has_storage_to_itself, row[1:-1]))


def _has_storage_to_itself(x: Tensor) -> bool:
    """If so, its memory can be taken away, because every way to the bytes leads through the storage."""
    storage = x._storage
    return storage.size == x._type.extent and not (storage.escaped or storage.read_only)


def _update_shares(
    primitive: Primitive, rows: Sequence[tuple[Partition, Row]], numbers: Sequence[float], count: int
) -> None:
    is_paced, gatherings = post().can_pace, []
    for partition, (parameter, *buffers, grad) in rows:
        shares, of_grad = [_share_of(x, partition) for x in buffers], filler_of(grad._storage)
        own_grad = of_grad.values if isinstance(of_grad, Share) else partition.window(grad)
        write_each(primitive, [(partition.window(parameter), *shares, own_grad)], numbers, count)
        for x, values in zip(buffers, shares, strict=True):
            x._storage.mark_written(x._counter)
            Share(x._storage, partition, values)
        gatherings.append((parameter, partition.gather(parameter, is_paced)))
    _unfinished_gatherings[:] = [work for work in _unfinished_gatherings if work._awaited is not None]
    for parameter, work in gatherings:
        if is_paced and _has_storage_to_itself(parameter):
            # The next forward pass waits for each weight only when it comes to it.
            storage = parameter._storage
            make_absent(storage, Arrival(work, Storage(storage.size, (storage.owner, storage.address))))
            _unfinished_gatherings.append(work)
        else:
            work.wait()


def _share_of(buffer: Tensor, partition: Partition) -> Tensor:
    if isinstance(share := filler_of(buffer._storage), Share) and share.partition is partition:
        return share.values
    return uninitialised(partition.share_type).copy_(partition.window(buffer))


def _finish_gatherings() -> None:
    """A forked child cannot receive anything, and should find the weights whole."""
    while _unfinished_gatherings and is_joined():
        _unfinished_gatherings.pop().wait()


os.register_at_fork(before=_finish_gatherings)
