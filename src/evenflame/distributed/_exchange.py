"""How tensors travel. A collective is a series of rounds, and ranks compare notes before any bulk moves."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, NamedTuple

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributed._errors import DistError, name_ranks
from evenflame.distributed._job import post
from evenflame.distributed._work import Awaited, Steps, Work, finish

if TYPE_CHECKING:
    from evenflame.distributed._groups import ProcessGroup

LARGEST_ENCLOSURE = 4096
"""Up to this many bytes travel inside a note."""
LARGEST_AWAITED_ENCLOSURE = 1 << 16
"""The same if the sender waits at once. So long a note may arrive only while its sender keeps calling MPI."""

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
        """Call this once the bytes have arrived."""
        self.tensor._storage.mark_written()
        if self.dense is not self.tensor:
            self.tensor.copy_(self.dense)


def await_notes(
    label: str, key: Hashable, ranks: Collection[int], wanted: int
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


def await_transfers(requests: list[Any], ranks: Collection[int]) -> Steps:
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
    label = f"{name}({details})"
    return Work(label, _steps(group, name, label, group._next_turn(), rounds, can_wait), group._timeout, results)


def run(group: ProcessGroup, name: str, details: str, rounds: Iterable[Round | Work]) -> None:
    """`start(...).wait()`, for a caller that is `unrecorded`."""
    label = f"{name}({details})"
    finish(label, _steps(group, name, label, group._next_turn(), rounds, False), group._timeout)


def _steps(
    group: ProcessGroup, name: str, label: str, turn: tuple[int, int], rounds: Iterable[Round | Work], can_wait: bool
) -> Steps:
    if listeners and group._peers:
        tell_listeners(name, label)
    number = 0
    for round in rounds:
        if isinstance(round, Round):
            yield from _exchange(group, name, label, (*turn, number), round, can_wait)
            number += 1
        else:
            yield from round._as_steps()


def _exchange(group: ProcessGroup, name: str, label: str, key: Hashable, round: Round, can_wait: bool) -> Steps:
    me, peers, (outgoing, incoming) = group._rank, group._peers, round
    leaving, written, requests, packed = {}, {}, [], dict[int, Parcel]()
    for rank, member in peers.items():
        expects = 0 if member not in incoming else None if incoming[member] is None else incoming[member].nbytes
        if (x := outgoing.get(member)) is None:
            note = Note(label, 0, b"", expects)
        else:
            if not isinstance(x, Parcel):
                x = packed.get(id(x)) or packed.setdefault(id(x), TensorParcel(x, incoming=False))
            leaving[rank], note = x, x.note(label, rank, expects, can_wait)
        is_small = can_wait and expects is not None and max(expects, note.size) <= LARGEST_ENCLOSURE
        written[rank] = note
        requests.append(post().write(rank, key, tuple(note), is_small))
    if me in incoming and incoming[me] is not outgoing[me]:
        incoming[me] = outgoing[me] if incoming[me] is None else incoming[me].copy_(outgoing[me])
    if not peers:
        return

    notes = yield from await_notes(label, key, peers, len(peers))
    for rank, note in notes.items():
        if note.label != label or note.expects != written[rank].size or note.size != written[rank].expects:
            _check_agreement(group._ranks[me], label, written, notes)
            break
    arriving = []
    for rank, member in peers.items():
        if member in incoming:
            if incoming[member] is None:
                incoming[member] = ops.empty(notes[rank].size, dtype=dtypes.uint8, device="cpu")
            y = incoming[member]
            if not isinstance(y, Parcel):
                y = TensorParcel(y, incoming=True)
                arriving.append(y)
            requests += y.receive(rank, notes[rank])
        if rank in leaving:
            requests += leaving[rank].send(rank, written[rank])
    if listeners:
        tell_listeners(name, label, sum(parcel.nbytes for parcel in leaving.values()))
    if not post().are_done(requests):
        yield from await_transfers(requests, peers)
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
