"""A checkpoint that has been opened for reading."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evenflame import serialization
from evenflame._core.tensor import Tensor
from evenflame.distributed.checkpoint._folder import DEEPEST, INDEX, VERSION, Keys, checksum, dotted


class Checkpoint:
    """`entries` and `sequences` are as in our index, whatever the format."""

    keeps_empty_dicts = True

    def __init__(self, entries: Mapping[str, Any], sequences: Mapping[str, str]) -> None:
        self.entries, self.sequences = entries, sequences
        self._keys: dict[str | None, dict[Any, None]] = {}
        for name, entry in entries.items():
            if not 0 < len(path := entry["path"]) <= DEEPEST or ("shards" in entry) == ("value" in entry):
                raise ValueError(f"the index is damaged: {name} has no value, or is nested over {DEEPEST} deep.")
            for depth, key in enumerate(path):
                self._keys.setdefault(dotted(path[:depth]) if depth else None, {})[key] = None

    def keys_under(self, path: Keys) -> list[Any]:
        """Those of the dict or sequence that was saved there, if any."""
        return list(self._keys.get(dotted(path) if path else None, ()))

    def read(self, name: str, shard: Any) -> Tensor:
        raise NotImplementedError

    def verify(self, name: str, shard: Any) -> None:
        """Raise unless the shard can be read, and is as it was written."""
        raise NotImplementedError


class OwnCheckpoint(Checkpoint):
    def __init__(self, folder: Path) -> None:
        if not (folder / INDEX).is_file():
            raise FileNotFoundError(f"there is no finished checkpoint in {folder}: it has no {INDEX}.")
        index = serialization.load(folder / INDEX, weights_only=True)
        if index["version"] > VERSION:
            raise RuntimeError(f"its format is {index['version']}, from a newer evenflame. Upgrade to read it.")
        super().__init__(index["entries"], index["sequences"] if index["version"] > 1 else {})
        self._folder, self._files = folder, dict[str, Any]()

    def read(self, name: str, shard: Any) -> Tensor:
        if (file := Path(shard["file"]).name) not in self._files:
            self._files[file] = serialization.load(self._folder / file, weights_only=True, mmap=True)
        return self._files[file][name]

    def verify(self, name: str, shard: Any) -> None:
        values = self.read(name, shard)
        if values.shape != shard["shape"] or checksum(values) != shard["crc"]:
            raise ValueError(f"{shard['file']} is damaged: {name} is not as it was written.")
