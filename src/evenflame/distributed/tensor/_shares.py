"""Plain tensors of which each rank holds only its share, until something reads them.

A program may read a plain tensor on one rank alone, as when the first rank saves a checkpoint. So reading is no
collective. Each rank offers its share, and one that needs the whole fetches the others' from their progress threads.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable, Iterable
from typing import Any

from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor, uninitialised
from evenflame._core.types import TensorType, tensor_type
from evenflame.distributed._exchange import await_transfers, tell_listeners
from evenflame.distributed._groups import ProcessGroup
from evenflame.distributed._job import is_joined, post
from evenflame.distributed._post import UNANNOUNCED_TAG
from evenflame.distributed._work import Steps, Work
from evenflame.distributed.tensor._arrivals import after, filler_of, make_absent, unawaited
from evenflame.distributed.tensor._geometry import Box, box_of, coordinates_along, piece_type, sizes_of
from evenflame.distributed.tensor._layout import Layout
from evenflame.distributed.tensor._routes import Route


class Partition:
    """Which box of a dense, plain tensor each rank has. Made by `partition_of`."""

    def __init__(self, whole: TensorType, layout: Layout) -> None:
        mesh, self.whole = layout.mesh, whole
        cutting = [mesh_dim for mesh_dim, cut in enumerate(layout.placements) if cut.is_shard()]
        self.group = mesh._group(cutting)
        boxes = [box_of(whole.shape, mesh, layout.placements, at) for at in coordinates_along(mesh, cutting)]
        me, order = self.group.rank(), whole.dim_order
        own, others = boxes[me], {member: box for member, box in enumerate(boxes) if member != me}
        self.is_fair = all(map(all, boxes)) and bool(others)
        """Whether there are several ranks, and each has something."""
        self.share_type = piece_type(whole, sizes_of(own))
        self._window_type = tensor_type(whole.dtype, sizes_of(own), whole.strides)
        self._window_offset = sum(run.start * step for run, step in zip(own, whole.strides, strict=True))
        if self.is_fair:
            all_of_share: Box = tuple(map(range, sizes_of(own)))
            self._fetching = Route(self.share_type, whole, order, {me: all_of_share}, dict(enumerate(boxes)), me)
            self._gathering = Route(whole, whole, order, dict.fromkeys(others, own), others, me)

    def window(self, x: Tensor) -> Tensor:
        """This rank's box of `x`, as a view without history."""
        view = make_tensor(x._storage, x._offset + self._window_offset * x._type.dtype.itemsize, self._window_type)
        view._counter = x._counter
        return view

    def gather(self, x: Tensor, is_paced: bool) -> Work:
        """Start filling in the other ranks' boxes of `x`. All ranks must start their gatherings in the same order."""
        name, mail, ranks = "all_gather_into_tensor", post(), self.group._ranks
        label = f"{name}({self.whole}, updated shares)"

        def steps(rounds: Iterable[Any]) -> Steps:
            for outgoing, incoming in rounds:
                requests = []
                for member, parcel in incoming.items():
                    requests += mail.receive(ranks[member], UNANNOUNCED_TAG, parcel.address, parcel.nbytes, is_paced)
                for member, sent in outgoing.items():
                    requests += mail.send(ranks[member], UNANNOUNCED_TAG, sent.address, sent.nbytes, is_paced)
                tell_listeners(name, label, sum(sent.nbytes for sent in outgoing.values()))
                yield from await_transfers(requests, [ranks[member] for member in incoming])

        tell_listeners(name, label)
        return Work(label, steps(self._gathering.rounds(x, x)), self.group._timeout)

    def fetch(self, key: Hashable, share: Tensor) -> Tensor:
        """The whole, from this rank's share and what the others offer under `key`."""
        label, ranks, whole = (
            f"reading the other ranks' shares of {self.whole}",
            self.group._ranks,
            uninitialised(self.whole),
        )
        if not is_joined():
            raise RuntimeError(
                f"{label} is impossible in a forked process, or after the job has ended. Read or clone() it before."
            )

        def steps() -> Steps:
            for _, incoming in self._fetching.rounds(share, whole):
                requests = []
                for member, parcel in incoming.items():
                    requests += post().fetch(ranks[member], key, parcel.address, parcel.nbytes)
                yield from await_transfers(requests, [ranks[member] for member in incoming])

        Work(label, steps(), self.group._timeout).wait()
        return whole


partition_of = functools.lru_cache(maxsize=4096)(Partition)


class Share:
    """The filler of a storage of which this rank has only `values`. All ranks must make theirs in the same order.

    The values must not change while another rank may still ask for them.
    """

    def __init__(self, storage: Storage, partition: Partition, values: Tensor) -> None:
        self.partition, self.key = partition, partition.group._next_turn()
        offered_to(partition.group)[self.key] = weakref.ref(storage)
        self.offer(values)
        make_absent(storage, self)

    def offer(self, values: Tensor) -> None:
        self.values = values
        memory, maker = unawaited(values)
        place = self.key, memory._storage.address + memory._offset, memory._type.extent, memory._storage.owner
        if maker is None:
            post().offer(*place)
        else:
            after([maker], lambda: post().offer(*place))

    def __call__(self) -> tuple[object, int]:
        self.values._storage.address  # noqa: B018  Its own share may still be on its way.
        whole = self.partition.fetch(self.key, self.values)._storage
        return whole.owner, whole.address


@functools.cache
def offered_to(group: ProcessGroup) -> dict[Hashable, weakref.ref[Storage]]:
    """The key of each share that this rank offers to a group, and the storage that it was made for."""
    return {}


def keys_in_use(group: ProcessGroup) -> list[Hashable]:
    """Those for which this rank may yet ask the others."""
    fillers = (filler_of(storage) for x in offered_to(group).values() if (storage := x()) is not None)
    return [filler.key for filler in fillers if isinstance(filler, Share)]


def withdraw_all_but(group: ProcessGroup, keys: set[Hashable]) -> None:
    for key in offered_to(group).keys() - keys:
        post().withdraw(key)
        del offered_to(group)[key]
