"""Read a checkpoint. Each rank takes what it needs from whichever shards overlap its own."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np

from evenflame import serialization
from evenflame._core.grad_mode import no_grad
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributed.checkpoint._folder import (
    DEEPEST,
    INDEX,
    VERSION,
    FileSystemReader,
    Leaf,
    Team,
    checksum,
    folder_of,
    leaves,
    opened,
)
from evenflame.distributed.checkpoint.stateful import Stateful
from evenflame.distributed.tensor import DTensor
from evenflame.distributed.tensor._geometry import Box, box_of, overlap, sizes_of, window, within, without_partial


def _own_box(x: Tensor) -> Box | None:
    if not isinstance(x, DTensor):
        return tuple(map(range, x.shape))
    return x.device_mesh._coordinate and box_of(x.shape, x.device_mesh, x.placements)  # type: ignore[return-value]


def _tile(parts: list[Box], whole: Box) -> bool:
    """Whether each element of `whole` is in exactly one of `parts`, which lie within it."""
    if sum(math.prod(sizes_of(part)) for part in parts) != math.prod(sizes_of(whole)):
        return False
    if len(parts) < 2:
        return True
    covered = np.zeros(sizes_of(whole), bool)
    for part in parts:
        covered[tuple(slice(run.start, run.stop) for run in within(part, whole))] = True
    return bool(covered.all())


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, Any] = {}
        self.wanted: list[tuple[Leaf, Any]] = []

    def check(self, state: MutableMapping[str, Any]) -> None:
        """Find and verify all that `state` needs, changing none of its tensors."""
        if not (self.folder / INDEX).is_file():
            raise FileNotFoundError(f"there is no finished checkpoint in {self.folder}: it has no {INDEX}.")
        index = serialization.load(self.folder / INDEX, weights_only=True)
        if index["version"] > VERSION:
            raise RuntimeError(f"its format is {index['version']}, from a newer evenflame. Upgrade to read it.")
        entries = index["entries"]
        for name, entry in entries.items():
            if not 0 < len(entry["path"]) <= DEEPEST or ("shards" in entry) == ("value" in entry):
                raise ValueError(f"{INDEX} is damaged: {name} has no value, or is nested over {DEEPEST} deep.")
        for path, holder in [(leaf.path, leaf.value) for leaf in leaves(state)] if state else [((), state)]:
            if isinstance(holder, MutableMapping):
                _make_room(holder, path, entries)
        for leaf in leaves(state):
            if (entry := entries.get(leaf.name)) is None:
                raise KeyError(f"Missing key in checkpoint state_dict: {leaf.name}.")
            if "shards" in entry and not isinstance(leaf.value, Tensor):
                leaf.holder[leaf.path[-1]] = ops.empty(entry["shape"], dtype=entry["dtype"], device="cpu")
            if isinstance(leaf.value, Tensor):
                self._check_tensor(leaf, entry)
            self.wanted.append((leaf, entry))

    def _check_tensor(self, leaf: Leaf, entry: Any) -> None:
        x, name = leaf.value, leaf.name
        if x.shape != entry.get("shape"):
            raise ValueError(f"Size mismatch for {name}: saved {entry.get('shape')}, but loading {tuple(x.shape)}.")
        if x.is_meta:
            raise ValueError(f"{name} is on the meta device. Call to_empty(device='cpu') first.")
        found = []
        for shard, values, _, common in self._overlapping(name, entry, box := _own_box(x)):
            if values.shape != shard["shape"] or checksum(values) != shard["crc"]:
                raise ValueError(f"{shard['file']} is damaged: {name} is not as it was written.")
            found.append(common)
        if box is not None and not _tile(found, box):
            raise ValueError(f"the shards of {name} do not make up the whole of it.")

    def _overlapping(self, name: str, entry: Any, box: Box | None) -> Iterator[tuple[Any, Tensor, Box, Box]]:
        for shard in entry["shards"] if box is not None else ():
            held = tuple(range(at, at + size) for at, size in zip(shard["origin"], shard["shape"], strict=True))
            if (common := overlap(held, box or ())) is not None:
                if (file := Path(shard["file"]).name) not in self.files:
                    self.files[file] = serialization.load(self.folder / file, weights_only=True, mmap=True)
                yield shard, self.files[file][name], held, common

    def fill(self) -> None:
        for leaf, entry in self.wanted:
            x = leaf.value
            if not isinstance(x, Tensor):
                if isinstance(leaf.holder, (MutableMapping, list)):
                    leaf.holder[leaf.path[-1]] = entry["value"]
            elif (box := _own_box(x)) is not None:
                piece = ops.empty(sizes_of(box), dtype=x.dtype, device="cpu")
                for _, values, held, common in self._overlapping(leaf.name, entry, box):
                    window(piece, within(common, box)).copy_(window(values, within(common, held)))
                if isinstance(x, DTensor):
                    piece = DTensor.from_local(piece, x.device_mesh, without_partial(x.placements), shape=x.shape)
                x.copy_(piece)


def _make_room(empty: MutableMapping[Any, Any], path: tuple[Any, ...], entries: Any) -> None:
    """An empty dict, such as a new optimizer's state, takes all that the checkpoint has there."""
    for entry in entries.values():
        if len(keys := entry["path"]) > len(path) and tuple(keys[: len(path)]) == path:
            holder = empty
            for key in keys[len(path) : -1]:
                holder = holder.setdefault(key, {})
            holder[keys[-1]] = None


def load(
    state_dict: MutableMapping[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_reader: FileSystemReader | None = None,
    planner: None = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> None:
    """Overwrite the entries of `state_dict` from the folder `checkpoint_id`. Tensors keep their placements.

    An empty dict takes whatever was saved in its place, with tensors whole. If anything is missing or damaged,
    every rank raises before any tensor has changed.
    """
    folder, team = folder_of(checkpoint_id, storage_reader, planner), Team(process_group, no_dist)
    reader, state = _Reader(folder), opened(state_dict)
    team.each(f"loading {folder}", lambda: reader.check(state))
    with no_grad():
        reader.fill()
    for key, loaded in state.items():
        if isinstance(state_dict.get(key), Stateful):
            state_dict[key].load_state_dict(loaded)
        else:
            state_dict[key] = loaded
