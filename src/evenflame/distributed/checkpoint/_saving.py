"""Write a checkpoint. Shards go to new files, and renaming the index into place is what publishes them."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from evenflame import serialization
from evenflame._core.tensor import Tensor
from evenflame.distributed.checkpoint._folder import (
    INDEX,
    VERSION,
    CheckpointException,
    FileSystemWriter,
    Team,
    checksum,
    folder_of,
    leaves,
    opened,
)
from evenflame.distributed.tensor import DTensor
from evenflame.distributed.tensor._geometry import box_of, without_partial

_SHARD_FILE = re.compile(r"shards-[0-9a-f]{12}-\d+\.pt")


class _Writer:
    """One rank's part, step by step."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.folder, self.rank = folder, rank
        self.pieces: dict[str, Tensor] = {}

    def describe(self, state: Mapping[str, Any], overwrite: bool) -> tuple[str, dict[str, Any]]:
        if not overwrite and (self.folder / INDEX).exists():
            raise FileExistsError(f"{self.folder} already holds a checkpoint, and overwrite is False.")
        entries: dict[str, Any] = {}
        for leaf in leaves(state):
            if leaf.name in entries:
                raise ValueError(f"two entries are both named {leaf.name!r}.")
            is_tensor = isinstance(leaf.value, Tensor)
            about = self._offer(leaf.name, leaf.value) if is_tensor else {"value": leaf.value}
            entries[leaf.name] = {"path": leaf.path, **about}
        serialization.save(entries, trial := io.BytesIO())
        serialization.load(io.BytesIO(trial.getvalue()), weights_only=True)  # Better refused now than on resuming.
        return os.urandom(6).hex(), entries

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

    def write(self, file: str, names: Sequence[str]) -> dict[str, int]:
        self.folder.mkdir(parents=True, exist_ok=True)
        # A view would bring all of its storage with it.
        own = {name: x if (x := self.pieces[name]).nbytes == x._storage.size else x.clone() for name in names}
        if own:
            serialization.save(own, self.folder / file)
        return {name: checksum(x) for name, x in own.items()}

    def publish(self, entries: Mapping[str, Any], files: Sequence[str]) -> None:
        if self.rank:
            return
        if missing := {x["file"] for entry in entries.values() for x in entry.get("shards", ())} - set(
            os.listdir(self.folder)
        ):
            raise FileNotFoundError(f"{min(missing)} is not in {self.folder}, which all ranks must share.")
        serialization.save({"version": VERSION, "entries": entries}, self.folder / INDEX)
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


def save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: None = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> None:
    """Write DTensors, tensors, plain data and stateful objects to the folder `checkpoint_id`, from all ranks.

    Until this has succeeded everywhere, the folder reads as it did. What is not a DTensor is taken from the first rank.
    """
    folder, team = folder_of(checkpoint_id, storage_writer, planner), Team(process_group, no_dist)
    writer, purpose, state = _Writer(folder, team.rank), f"saving to {folder}", opened(state_dict)
    overwrite = storage_writer is None or storage_writer.overwrite
    tokens, offers = zip(*team.each(purpose, lambda: writer.describe(state, overwrite)), strict=True)
    files = [f"shards-{tokens[0]}-{rank}.pt" for rank in range(len(offers))]
    entries = _merged(offers, files)
    shards = [(name, shard) for name, entry in entries.items() for shard in entry.get("shards", ())]
    own = [name for name, shard in shards if shard["file"] == files[team.rank]]
    try:
        checksums = dict(zip(files, team.each(purpose, lambda: writer.write(files[team.rank], own)), strict=True))
    except CheckpointException:
        with contextlib.suppress(OSError):
            (folder / files[team.rank]).unlink()
        raise
    for name, shard in shards:
        shard["crc"] = checksums[shard["file"]][name]
    team.each(purpose, lambda: writer.publish(entries, files))


def async_save(state_dict: Mapping[str, Any], **options: Any) -> Future[None]:
    """As `save`, which has finished by the time that this returns its future."""
    save(state_dict, **options)
    future: Future[None] = Future()
    future.set_result(None)
    return future
