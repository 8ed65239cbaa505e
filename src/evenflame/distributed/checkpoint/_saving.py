"""Write a checkpoint. Shards go to new files, and renaming the index into place is what publishes them."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from evenflame import serialization
from evenflame._core.tensor import Tensor
from evenflame.distributed._groups import ProcessGroup
from evenflame.distributed.checkpoint import _background
from evenflame.distributed.checkpoint._folder import (
    INDEX,
    VERSION,
    CheckpointException,
    FileSystemWriter,
    Team,
    checksum,
    dotted,
    folder_of,
    is_branch,
    opened,
    walk,
)
from evenflame.distributed.checkpoint.default_planner import DefaultSavePlanner
from evenflame.distributed.tensor import DTensor
from evenflame.distributed.tensor._geometry import box_of, without_partial

_SHARD_FILE = re.compile(r"shards-[0-9a-f]{12}-\d+\.pt")


class _Writer:
    """One rank's part, step by step."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.folder, self.rank = folder, rank
        self.pieces: dict[str, Tensor] = {}

    def describe(self, state: Mapping[str, Any], overwrite: bool) -> tuple[str, dict[str, Any], dict[str, str]]:
        if not overwrite and (self.folder / INDEX).exists():
            raise FileExistsError(f"{self.folder} already holds a checkpoint, and overwrite is False.")
        entries, sequences = dict[str, Any](), dict[str, str]()
        for path, x in walk(state):
            if (name := dotted(path)) in entries:
                raise ValueError(f"two entries are both named {name!r}.")
            if not is_branch(x):
                entries[name] = {"path": path, **(self._offer(name, x) if isinstance(x, Tensor) else {"value": x})}
            elif not isinstance(x, Mapping):
                sequences[name] = "list" if isinstance(x, list) else "tuple"
        # What cannot be loaded is better refused now than on resuming. The copy also outlasts changes to the state.
        serialization.save(entries, trial := io.BytesIO())
        return os.urandom(6).hex(), serialization.load(io.BytesIO(trial.getvalue()), weights_only=True), sequences

    def _offer(self, name: str, x: Tensor) -> dict[str, Any]:
        if x.is_meta:
            raise ValueError(f"{name!r} is on the meta device, and has no values.")
        piece, origin = x.detach(), [0] * x.ndim
        if isinstance(piece, DTensor):
            mesh, placements = piece.device_mesh, without_partial(piece.placements)
            piece = piece.redistribute(placements=placements).to_local()
            origin = [run.start for run in box_of(x.shape, mesh, placements)] if piece.numel() else origin
        self.pieces[name] = piece
        shards = [{"origin": tuple(origin), "shape": tuple(piece.shape)}] if piece.numel() else []
        return {"dtype": x.dtype, "shape": tuple(x.shape), "shards": shards}

    def keep(self, names: Sequence[str], copies: bool) -> None:
        """Forget the pieces that other ranks write. A view is always copied, since it would bring all its storage."""
        own = ((name, self.pieces[name]) for name in names)
        self.pieces = {name: x.clone() if copies or x.nbytes != x._storage.size else x for name, x in own}

    def write(self, file: str) -> dict[str, int]:
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.pieces:
            serialization.save(self.pieces, self.folder / file)
        return {name: checksum(x) for name, x in self.pieces.items()}

    def publish(self, entries: Mapping[str, Any], sequences: Mapping[str, str], files: Sequence[str]) -> None:
        if self.rank:
            return
        if missing := {x["file"] for entry in entries.values() for x in entry.get("shards", ())} - set(
            os.listdir(self.folder)
        ):
            raise FileNotFoundError(f"{min(missing)} is not in {self.folder}, which all ranks must share.")
        serialization.save({"version": VERSION, "entries": entries, "sequences": sequences}, self.folder / INDEX)
        with contextlib.suppress(OSError):
            descriptor = os.open(self.folder, os.O_RDONLY)
            os.fsync(descriptor)  # The new index must be on the disk before the old one's files go.
            os.close(descriptor)
            for name in filter(_SHARD_FILE.fullmatch, set(os.listdir(self.folder)) - set(files)):
                (self.folder / name).unlink()


def _merged(offers: Sequence[Mapping[str, Any]], files: Sequence[str]) -> dict[str, Any]:
    """Whatever several ranks hold is written by the first of them."""
    entries: dict[str, Any] = {}
    seen = set()
    for rank, offer in enumerate(offers):
        for name, entry in offer.items():
            known = entries.setdefault(name, entry | {"shards": []} if "shards" in entry else entry)
            if any(known.get(field) != entry.get(field) for field in ("dtype", "shape")):
                raise CheckpointException(f"rank {rank} gives {name!r} another shape or dtype than an earlier rank.")
            for shard in entry.get("shards", ()):
                if (key := (name, shard["origin"], shard["shape"])) not in seen:
                    seen.add(key)
                    known["shards"].append(shard | {"file": files[rank]})
    return entries


def _staged(
    state_dict: Mapping[str, Any], folder: Path, storage: FileSystemWriter | None, team: Team, copies: bool
) -> Callable[[], None]:
    """Agree on who writes what, and return the function that writes it."""
    _background.wait()  # Publishing one checkpoint would delete the unpublished files of another.
    writer, purpose, state = _Writer(folder, team.rank), f"saving to {folder}", opened(state_dict)
    overwrite = storage is None or storage.overwrite
    tokens, offers, kinds = zip(*team.each(purpose, lambda: writer.describe(state, overwrite)), strict=True)
    files = [f"shards-{tokens[0]}-{rank}.pt" for rank in range(len(offers))]
    entries, sequences = _merged(offers, files), {name: kind for own in kinds for name, kind in own.items()}
    shards = [(name, shard) for name, entry in entries.items() for shard in entry.get("shards", ())]
    writer.keep([name for name, shard in shards if shard["file"] == files[team.rank]], copies)

    def write() -> None:
        try:
            checksums = dict(zip(files, team.each(purpose, lambda: writer.write(files[team.rank])), strict=True))
        except CheckpointException:
            with contextlib.suppress(OSError):
                (folder / files[team.rank]).unlink()
            raise
        for name, shard in shards:
            shard["crc"] = checksums[shard["file"]][name]
        team.each(purpose, lambda: writer.publish(entries, sequences, files))

    return write


def save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: DefaultSavePlanner | None = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> None:
    """Write DTensors, tensors, plain data and stateful objects to the folder `checkpoint_id`, from all ranks.

    Until this has succeeded everywhere, the folder reads as it did. What is not a DTensor is taken from the first rank.
    """
    folder, team = folder_of(checkpoint_id, storage_writer, planner), Team(process_group, no_dist)
    _staged(state_dict, folder, storage_writer, team, copies=False)()


def async_save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: DefaultSavePlanner | None = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> Future[None]:
    """As `save`, but return once the state has been copied. A thread writes the copy while training goes on.

    The future gives that thread's error, if any. A later save or load waits for it, and so does the program's exit.
    """
    folder, team = folder_of(checkpoint_id, storage_writer, planner), Team(process_group, no_dist)
    if (group := team.group) is not None:
        # Collectives are matched by their order within a group, and the thread's fall anywhere among the program's.
        team.group = ProcessGroup(group._ranks, group._timeout, group._backend)
    return _background.start(_staged(state_dict, folder, storage_writer, team, copies=True))
