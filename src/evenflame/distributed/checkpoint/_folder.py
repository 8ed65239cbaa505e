"""A checkpoint is a folder with a file of shards from each rank, and an index, without which they mean nothing.

Both kinds are written by `evenflame.save`. The index holds `version`, and `entries` by dotted name. Each entry has
its `path` of keys, and either a `value` or a tensor's `dtype`, `shape` and `shards`. A shard has its `file`, in which
it goes by the entry's name, its `origin` and `shape`, and the `crc` of its bytes.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from evenflame._core.tensor import Tensor
from evenflame.distributed._groups import is_initialized, resolve
from evenflame.distributed._objects import from_everyone
from evenflame.distributed.checkpoint.stateful import Stateful

VERSION = 1
INDEX = "index.pt"
DEEPEST = 100


class CheckpointException(RuntimeError):
    """Raised on every rank when saving or loading failed on any."""

    __module__ = "evenflame.distributed.checkpoint"


class FileSystemReader:
    """Names the folder to read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)


class FileSystemWriter:
    """Names the folder to write."""

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        self.path, self.overwrite = Path(path), overwrite


def folder_of(checkpoint_id: Any, storage: FileSystemReader | FileSystemWriter | None, planner: Any) -> Path:
    if planner is not None or not isinstance(storage, FileSystemReader | FileSystemWriter | None):
        raise NotImplementedError("checkpoints take no planner, and no storage but the file system's.")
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


class Leaf(NamedTuple):
    path: tuple[Any, ...]
    holder: Any
    """The dict or list that has it, under the last key of `path`."""

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def value(self) -> Any:
        return self.holder[self.path[-1]]


def opened(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """With each stateful object replaced by its state."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"expected a dict, but got {type(state_dict).__name__}.")
    return {key: x.state_dict() if isinstance(x, Stateful) else x for key, x in state_dict.items()}


def _is_branch(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        return any(isinstance(item, Tensor) or _is_branch(item) for item in x)
    return isinstance(x, Mapping) and bool(x)


def leaves(holder: Any, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if len(path) >= DEEPEST:
        raise ValueError(f"the state is nested more than {DEEPEST} deep.")
    for key, x in list(holder.items() if isinstance(holder, Mapping) else enumerate(holder)):
        yield from leaves(x, (*path, key)) if _is_branch(x) else [Leaf((*path, key), holder)]


def checksum(x: Tensor) -> int:
    return zlib.crc32(x.contiguous()._array().reshape(-1).view("u1").data)
