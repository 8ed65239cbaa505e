"""Messages between two ranks. Those with one tag arrive in the order in which they were sent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributed._collectives import members_of, plain
from evenflame.distributed._errors import DistError
from evenflame.distributed._exchange import TensorParcel, await_notes, await_transfers, tell_listeners
from evenflame.distributed._groups import ProcessGroup, member_named
from evenflame.distributed._job import post
from evenflame.distributed._work import Steps, Work


def _other_rank(name: str, group: ProcessGroup, rank: int | None, member: int | None) -> int:
    if (position := member_named(name, group, rank, member)) == group.rank():
        raise ValueError(f"{name}: a rank cannot exchange messages with itself.")
    return group._ranks[position]


def isend(
    tensor: Tensor, dst: int | None = None, group: Any = None, tag: Any = 0, group_dst: int | None = None
) -> Work | None:
    """Start sending `tensor` to rank `dst`. It must not change until the work has ended."""
    if (members := members_of("send", group)) is None:
        return None
    x, rank = plain("send", tensor), _other_rank("send", members, dst, group_dst)
    label = f"send({x._type}, dst={rank})"

    def steps() -> Steps:
        parcel = TensorParcel(x, incoming=False)
        note = parcel.note(x.dtype._name, rank)
        requests = [post().write(rank, (members._key, tag), tuple(note)), *parcel.send(rank, note)]
        if isinstance(note.contents, int):
            yield from await_notes(label, ("ready", note.contents), [rank], 1)
        yield from await_transfers(requests, [rank])

    tell_listeners("send", label)
    tell_listeners("send", label, x.nbytes)
    return Work(label, steps(), members._timeout, [tensor])


class Reception(Work):
    """Without a tensor, it receives bytes, however many come."""

    def __init__(
        self, x: Tensor | None, group: ProcessGroup, src: int | None, group_src: int | None, tag: Any = 0
    ) -> None:
        if src is None and group_src is None and group.size() > 1:
            senders = [rank for member, rank in enumerate(group._ranks) if member != group.rank()]
        else:
            senders = [_other_rank("recv", group, src, group_src)]
        label = f"recv({'objects' if x is None else x._type}, src={senders[0] if len(senders) == 1 else 'any'})"
        super().__init__(label, self._receive(x, (group._key, tag), senders), group._timeout)

    def _receive(self, x: Tensor | None, key: Any, senders: Sequence[int]) -> Steps:
        ((rank, note),) = (yield from await_notes(self._label, key, senders, 1)).items()
        x = ops.empty(note.size, dtype=dtypes.uint8, device="cpu") if x is None else x
        if (note.label, note.size) != (x.dtype._name, x.nbytes):
            raise DistError(f"mismatched {self._label}: rank {rank} sent {note.size} bytes of {note.label}.")
        parcel, self._sender, self._results = TensorParcel(x, incoming=True), rank, [x]
        requests = parcel.receive(rank, note)
        if requests:
            requests.append(post().write(rank, ("ready", note.contents), tuple(note)))
        yield from await_transfers(requests, [rank])
        parcel.unpack()

    def source_rank(self) -> int:
        """Wait, and return the global rank of the sender."""
        self.wait()
        return self._sender


def irecv(
    tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> Reception | None:
    """Start receiving `tensor` from rank `src`, or from whichever sends first."""
    if (members := members_of("recv", group)) is None:
        return None
    return Reception(plain("recv", tensor), members, src, group_src, tag)


def send(tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None) -> None:
    """Send `tensor` to rank `dst`."""
    if (work := isend(tensor, dst, group, tag, group_dst)) is not None:
        work.wait()


def recv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None) -> int:
    """Receive `tensor` from rank `src`, or from whichever sends first, and return the sender's rank."""
    work = irecv(tensor, src, group, tag, group_src)
    return -1 if work is None else work.source_rank()


class P2POp(NamedTuple):
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Any]
    tensor: Tensor
    peer: int | None = None
    group: Any = None
    tag: int = 0
    group_peer: int | None = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Start every operation, and return their handles."""
    if any(call.op not in (isend, irecv) for call in p2p_op_list):
        raise ValueError("batch_isend_irecv: each op must be isend or irecv.")
    return [work for op, *arguments in p2p_op_list if (work := op(*arguments)) is not None]
