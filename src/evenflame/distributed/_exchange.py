"""How tensors travel. A collective is a series of rounds, and ranks compare notes before any bulk moves."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributed._errors import DistError, name_ranks
from evenflame.distributed._job import post
from evenflame.distributed._work import Awaited, Steps, Work

if TYPE_CHECKING:
    from evenflame.distributed._groups import ProcessGroup

LARGEST_ENCLOSURE = 4096
"""Up to this many bytes travel inside a note."""
LARGEST_AWAITED_ENCLOSURE = 1 << 16
"""The same if the sender waits at once. Taking so long a note in may need the sender to call MPI."""

listeners: list[Callable[[str, str, int | None], None]] = []
"""Each is told an operation's name and label: with None as it starts, and with the bytes of whatever it sends."""


class Round(NamedTuple):
    """Tensors or parcels by rank in the group. A None among `incoming` is replaced by bytes, however many come."""

    outgoing: Mapping[int, Tensor | Parcel]
    incoming: MutableMapping[int, Any]


class Note(NamedTuple):
    label: str
    size: int
    contents: bytes | int
    """The bytes themselves, or the tag of the transfer that will bring them."""
    expects: int | None = None
    is_paced: bool = False


class Parcel:
    """A run of bytes, and whatever keeps its memory alive."""

    def __init__(self, address: int, nbytes: int, owner: object, largest_enclosure: int = LARGEST_ENCLOSURE) -> None:
        self.address, self.nbytes, self.owner, self.fits_in_a_note = address, nbytes, owner, nbytes <= largest_enclosure

    def note(self, label: str, rank: int, expects: int | None = None, can_wait: bool = False) -> Note:
        contents = ctypes.string_at(self.address, self.nbytes) if self.fits_in_a_note else post().new_tag(rank)
        return Note(label, self.nbytes, contents, expects, can_wait and post().can_pace)

    def send(self, rank: int, note: Note) -> list[Any]:
        if isinstance(note.contents, int):
            return post().send(rank, note.contents, self.address, self.nbytes, note.is_paced)
        return []

    def receive(self, rank: int, note: Note) -> list[Any]:
        if isinstance(note.contents, int):
            return post().receive(rank, note.contents, self.address, self.nbytes, note.is_paced)
        ctypes.memmove(self.address, note.contents, self.nbytes)
        return []

    def unpack(self) -> None:
        """Called once the bytes have arrived."""


class TensorParcel(Parcel):
    def __init__(self, tensor: Tensor, *, incoming: bool) -> None:
        self.tensor = self.dense = tensor
        if not tensor._type.is_contiguous:
            self.dense = ops.empty(tensor.shape, dtype=tensor.dtype, device="cpu") if incoming else tensor.contiguous()
        self.dense._expose()
        if incoming:
            tensor._storage.mark_written()
        super().__init__(self.dense._storage.address + self.dense._offset, tensor.nbytes, self.dense)

    def unpack(self) -> None:
        self.tensor._storage.mark_written()
        if self.dense is not self.tensor:
            self.tensor.copy_(self.dense)


def await_notes(
    label: str, key: Hashable, ranks: Sequence[int], wanted: int
) -> Generator[Awaited, None, dict[int, Note]]:
    """Wait for a note from `wanted` of `ranks`."""
    mail, notes = post(), dict[int, Note]()
    while True:
        for rank in ranks:
            if len(notes) < wanted and rank not in notes and (note := mail.take(rank, key)) is not None:
                notes[rank] = Note(*note)
        if len(notes) == wanted:
            return notes
        missing = [rank for rank in ranks if rank not in notes]
        if len(ranks) - len(gone := mail.departed.intersection(missing)) < wanted:
            raise DistError(f"{label} cannot finish: {name_ranks(gone)} exited without taking part.")
        yield Awaited(missing, False, functools.partial(mail.has_news, [(rank, key) for rank in missing]))


def await_transfers(requests: list[Any], ranks: Sequence[int]) -> Steps:
    are_done = functools.partial(post().are_done, requests)
    while not are_done():
        yield Awaited(ranks, True, are_done)


def tell_listeners(name: str, label: str, size: int | None = None) -> None:
    for listener in listeners:
        listener(name, label, size)


def start(
    group: ProcessGroup,
    name: str,
    details: str,
    rounds: Iterable[Round | Work],
    results: Any = (),
    can_wait: bool = False,
) -> Work:
    """Start a collective. Every rank must give the same `name` and `details`. Other work among `rounds` is awaited.

    If it `can_wait`, small tensors are kept back to share a message with others, until this rank next waits.
    """
    label, turn, numbers = f"{name}({details})", group._next_turn(), itertools.count()

    def steps() -> Steps:
        for round in rounds:
            if isinstance(round, Round):
                yield from _exchange(group, name, label, (*turn, next(numbers)), round, can_wait)
            else:
                yield from round._as_steps()

    if group.size() > 1:
        tell_listeners(name, label)
    return Work(label, steps(), group._timeout, results)


def _exchange(group: ProcessGroup, name: str, label: str, key: Hashable, round: Round, can_wait: bool) -> Steps:
    me, (outgoing, incoming) = group.rank(), round
    peers = {rank: member for member, rank in enumerate(group._ranks) if member != me}
    leaving, written, requests, packed = {}, {}, [], dict[int, Parcel]()
    for rank, member in peers.items():
        expects = 0 if member not in incoming else None if incoming[member] is None else incoming[member].nbytes
        if (x := outgoing.get(member)) is not None:
            if id(x) not in packed:
                packed[id(x)] = x if isinstance(x, Parcel) else TensorParcel(x, incoming=False)
            leaving[rank] = packed[id(x)]
            written[rank] = leaving[rank].note(label, rank, expects, can_wait)
        else:
            written[rank] = Note(label, 0, b"", expects)
        is_small = expects is not None and max(expects, written[rank].size) <= LARGEST_ENCLOSURE
        requests.append(post().write(rank, key, tuple(written[rank]), can_wait and is_small))
    if me in incoming and incoming[me] is not outgoing[me]:
        incoming[me] = outgoing[me] if incoming[me] is None else incoming[me].copy_(outgoing[me])
    if not peers:
        return

    notes = yield from await_notes(label, key, list(peers), len(peers))
    _check_agreement(group._ranks[me], label, written, notes)
    arriving = []
    for rank, member in peers.items():
        if member in incoming:
            if incoming[member] is None:
                incoming[member] = ops.empty(notes[rank].size, dtype=dtypes.uint8, device="cpu")
            y = incoming[member]
            arriving.append(y if isinstance(y, Parcel) else TensorParcel(y, incoming=True))
            requests += arriving[-1].receive(rank, notes[rank])
        if rank in leaving:
            requests += leaving[rank].send(rank, written[rank])
    tell_listeners(name, label, sum(parcel.nbytes for parcel in leaving.values()))
    yield from await_transfers(requests, list(peers))
    for parcel in arriving:
        parcel.unpack()


def _check_agreement(me: int, label: str, written: Mapping[int, Note], received: Mapping[int, Note]) -> None:
    callers = {label: [me]}
    for rank, note in received.items():
        callers.setdefault(note.label, []).append(rank)
    if len(callers) > 1:
        calls = sorted(callers.items(), key=lambda call: min(call[1]))
        raise DistError(f"mismatched collectives: {'; '.join(f'{name_ranks(by)} called {x}' for x, by in calls)}.")
    for rank, note in received.items():
        for sender, sent, receiver, reply in ((me, written[rank], rank, note), (rank, note, me, written[rank])):
            if reply.expects not in (None, sent.size):
                raise DistError(
                    f"mismatched {label}: rank {sender} sends {sent.size} bytes to rank {receiver}, "
                    f"which expects {reply.expects}."
                )
