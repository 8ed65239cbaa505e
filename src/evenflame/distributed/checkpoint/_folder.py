"""A checkpoint is a folder with a file of shards from each rank, and an index, without which they mean nothing.

Both kinds are written by `evenflame.save`. The index holds `version`, and `entries` by dotted name. Each entry has
its `path` of keys, and either a `value` or a tensor's `dtype`, `shape` and `shards`. A shard has its `file`, in which
it goes by the entry's name, its `origin` and `shape`, and the `crc` of its bytes. Since version 2, `sequences` gives
the kind, "list" or "tuple", of each name whose entries are the items of one.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.distributed._groups import is_initialized, resolve
from evenflame.distributed._objects import from_everyone
from evenflame.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from evenflame.distributed.checkpoint.stateful import Stateful

VERSION = 2
INDEX = "index.pt"
DEEPEST = 100

Keys = tuple[Any, ...]


class CheckpointException(RuntimeError):
    """Raised on every rank when saving or loading failed on any."""

    __module__ = "evenflame.distributed.checkpoint"


class FileSystemReader:
    """Names the folder to read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)


class FileSystemWriter:
    """Names the folder to write. Each rank always writes one file and syncs it, whatever the tuning arguments say."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        single_file_per_rank: bool = True,
        sync_files: bool = True,
        thread_count: int = 1,
        per_thread_copy_ahead: int = 10_000_000,
        cache_staged_state_dict: bool = False,
        overwrite: bool = True,
    ) -> None:
        self.path, self.overwrite = Path(path), overwrite


def folder_of(checkpoint_id: Any, storage: FileSystemReader | FileSystemWriter | None, planner: Any) -> Path:
    is_default = planner is None or type(planner) in (DefaultLoadPlanner, DefaultSavePlanner)
    if not is_default or not isinstance(storage, FileSystemReader | FileSystemWriter | None):
        raise NotImplementedError("checkpoints take no planner but the default, and no storage but the file system's.")
    if checkpoint_id is not None:
        return Path(checkpoint_id)
    if storage is None:
        raise RuntimeError("name the checkpoint's folder with checkpoint_id.")
    return storage.path


class Team:
    """The ranks that work on a checkpoint. Without a process group, that is this one."""

    def __init__(self, process_group: Any, no_dist: bool) -> None:
        self.group = resolve(process_group) if is_initialized() and not no_dist else None
        self.rank = 0 if self.group is None else self.group.rank()

    def each(self, purpose: str, step: Callable[[], Any]) -> list[Any]:
        """Every rank's result of `step`. If any fails, all raise."""
        result = cause = None
        try:
            result = step()
        except Exception as error:
            cause = error
        outcome = result, cause and f"{type(cause).__name__}: {cause}"
        outcomes = [outcome] if self.group is None else from_everyone(self.group, outcome, purpose)
        for rank, (_, failure) in enumerate(outcomes):
            if failure:
                raise CheckpointException(f"{purpose} failed on rank {rank}. {failure}") from cause
        return [result for result, _ in outcomes]


def dotted(path: Keys) -> str:
    return ".".join(map(str, path))


def opened(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """With each stateful object replaced by its state."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"expected a dict, but got {type(state_dict).__name__}.")
    return {key: x.state_dict() if isinstance(x, Stateful) else x for key, x in state_dict.items()}


def is_branch(x: Any) -> bool:
    """Whether its items are saved one by one. A list of plain data is a single value."""
    if isinstance(x, (list, tuple)):
        return any(isinstance(item, Tensor) or is_branch(item) for item in x)
    return isinstance(x, Mapping) and bool(x)


def walk(holder: Any, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Every branch and leaf within `holder`."""
    if len(path) >= DEEPEST:
        raise ValueError(f"the state is nested more than {DEEPEST} deep.")
    for key, x in list(holder.items() if isinstance(holder, Mapping) else enumerate(holder)):
        yield (*path, key), x
        if is_branch(x):
            yield from walk(x, (*path, key))


def checksum(x: Tensor) -> int:
    return zlib.crc32(x.contiguous()._array().reshape(-1).view("u1").data)
