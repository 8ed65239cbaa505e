"""Read a checkpoint. Each rank takes what it needs from whichever shards overlap its own."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from evenflame._core.grad_mode import no_grad
from evenflame._core.operators import ops
from evenflame._core.pytree import tensors_in
from evenflame._core.tensor import Tensor
from evenflame.distributed.checkpoint import _background
from evenflame.distributed.checkpoint._folder import INDEX, FileSystemReader, Keys, Team, dotted, folder_of, opened
from evenflame.distributed.checkpoint._pytorch_format import METADATA, PyTorchCheckpoint
from evenflame.distributed.checkpoint._saved import Checkpoint, OwnCheckpoint
from evenflame.distributed.checkpoint.default_planner import DefaultLoadPlanner
from evenflame.distributed.checkpoint.stateful import Stateful
from evenflame.distributed.tensor import DTensor
from evenflame.distributed.tensor._geometry import Box, box_of, overlap, sizes_of, window, within, without_partial

Restore = Callable[[], Any]
"""Overwrites what can be overwritten in a part of the state, and returns what is to stand in that part's place."""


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


class _Planner:
    """Finds and verifies all that a state needs, and changes nothing until the `Restore` that it returns is called."""

    def __init__(self, saved: Checkpoint, allows_missing: bool) -> None:
        self.saved, self.allows_missing = saved, allows_missing

    def plan(self, x: Any, path: Keys) -> Restore:
        name = dotted(path)
        entry, keys = self.saved.entries.get(name) if path else None, self.saved.keys_under(path)
        has_keys = isinstance(x, Mapping) and bool(x)
        if entry is not None and (not has_keys or entry.get("value")):
            if "shards" in entry or isinstance(x, Tensor):
                return self._tensor(x, name, entry)
            value = entry["value"]
            return lambda: value
        if has_keys or not path:
            return self._mapping(x, path, list(x) or keys)
        if keys and isinstance(x, (list, tuple)):
            return self._sequence(x, path, keys)
        if keys and not isinstance(x, Tensor):
            if (kind := self.saved.sequences.get(name)) is not None:
                return self._sequence([] if kind == "list" else (), path, keys)
            return self._mapping(x if isinstance(x, Mapping) else {}, path, keys)
        if self.allows_missing or (isinstance(x, Mapping) and not self.saved.keeps_empty_dicts):
            return lambda: x
        raise KeyError(f"Missing key in checkpoint state_dict: {name}.")

    def _mapping(self, x: Any, path: Keys, keys: list[Any]) -> Restore:
        parts = {key: self.plan(x.get(key), (*path, key)) for key in keys}

        def restore() -> Any:
            target = x if isinstance(x, MutableMapping) else {}
            for key, part in parts.items():
                target[key] = part()
            return target

        return restore

    def _sequence(self, x: Any, path: Keys, keys: list[Any]) -> Restore:
        """It gets the saved length, unless that would drop a tensor which the program expects to be filled."""
        if not all(str(key).isdecimal() for key in keys):
            raise ValueError(f"{dotted(path)} was saved as a dict, but is being loaded as a {type(x).__name__}.")
        length = max([*map(int, keys), *(at for at, item in enumerate(x) if any(True for _ in tensors_in(item)))]) + 1
        parts = [self.plan(x[at] if at < len(x) else {}, (*path, at)) for at in range(length)]

        def restore() -> Any:
            items = [part() for part in parts]
            if isinstance(x, list):
                x[:] = items
                return x
            return x._make(items) if len(getattr(x, "_fields", ())) == length else tuple(items)

        return restore

    def _tensor(self, x: Any, name: str, entry: Any) -> Restore:
        if not isinstance(x, Tensor):
            x = ops.empty(entry["shape"], dtype=entry["dtype"], device="cpu")
        if x.shape != entry.get("shape"):
            raise ValueError(f"Size mismatch for {name}: saved {entry.get('shape')}, but loading {tuple(x.shape)}.")
        if x.is_meta:
            raise ValueError(f"{name} is on the meta device. Call to_empty(device='cpu') first.")
        if (box := _own_box(x)) is None:
            return lambda: x
        shards = list(_overlapping(entry, box))
        for shard, _, _ in shards:
            self.saved.verify(name, shard)
        if not _tile([common for _, _, common in shards], box):
            raise ValueError(f"the shards of {name} do not make up the whole of it.")

        def restore() -> Tensor:
            piece = ops.empty(sizes_of(box), dtype=x.dtype, device="cpu")
            for shard, held, common in shards:
                window(piece, within(common, box)).copy_(window(self.saved.read(name, shard), within(common, held)))
            if isinstance(x, DTensor):
                piece = DTensor.from_local(piece, x.device_mesh, without_partial(x.placements), shape=x.shape)
            return x.copy_(piece)

        return restore


def _overlapping(entry: Any, box: Box) -> Iterator[tuple[Any, Box, Box]]:
    """Each shard that has some of `box`, what it holds, and what they have in common."""
    for shard in entry["shards"]:
        held = tuple(range(at, at + size) for at, size in zip(shard["origin"], shard["shape"], strict=True))
        if (common := overlap(held, box)) is not None:
            yield shard, held, common


def load(
    state_dict: MutableMapping[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_reader: FileSystemReader | None = None,
    planner: DefaultLoadPlanner | None = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> None:
    """Overwrite the entries of `state_dict` from the folder `checkpoint_id`, which evenflame or PyTorch wrote.

    Tensors keep their placements. An empty dict or list takes whatever was saved in its place, with tensors whole.
    If anything is missing or damaged, every rank raises before anything has changed.
    """
    folder, team = folder_of(checkpoint_id, storage_reader, planner), Team(process_group, no_dist)
    _background.wait()
    state, planned = opened(state_dict), list[Restore]()

    def plan() -> None:
        # If both have saved to the folder, each has left the other's files.
        found = [path for path in (folder / INDEX, folder / METADATA) if path.is_file()]
        is_pytorchs = bool(found) and max(found, key=os.path.getmtime).name == METADATA
        saved = PyTorchCheckpoint(folder) if is_pytorchs else OwnCheckpoint(folder)
        planned.append(_Planner(saved, planner is not None and planner.allow_partial_load).plan(state, ()))

    team.each(f"loading {folder}", plan)
    with no_grad():
        planned[0]()
    for key, loaded in state.items():
        if isinstance(state_dict.get(key), Stateful):
            state_dict[key].load_state_dict(loaded)
        else:
            state_dict[key] = loaded
