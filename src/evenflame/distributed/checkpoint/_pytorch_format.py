"""The folders that PyTorch's `distributed.checkpoint` writes.

`.metadata` is a pickle of dataclasses, which are read here as inert records. It says where in which file each value and
each chunk of a tensor lies. Every such run of bytes is a whole checkpoint of the ordinary kind.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evenflame import serialization
from evenflame._core.tensor import Tensor
from evenflame.distributed.checkpoint._folder import Keys, dotted
from evenflame.distributed.checkpoint._saved import Checkpoint
from evenflame.serialization._restricted import RestrictedUnpickler
from evenflame.serialization._source import Source

METADATA = ".metadata"

_RECORDS = {
    "torch.distributed.checkpoint.metadata": (
        "BytesStorageMetadata",
        "ChunkStorageMetadata",
        "Metadata",
        "MetadataIndex",
        "StorageMeta",
        "TensorProperties",
        "TensorStorageMetadata",
        "_MEM_FORMAT_ENCODING",
    ),
    "torch.distributed.checkpoint.filesystem": ("_StorageInfo",),
    "torch.distributed._shard.sharded_tensor.metadata": ("MEM_FORMAT_ENCODING", "TensorProperties"),
    "torch.serialization": ("_get_layout",),
    "pathlib": ("PosixPath", "WindowsPath"),
    "pathlib._local": ("PosixPath", "WindowsPath"),
}


class _Record:
    """Stands for any of those classes, and only keeps the state that the pickle gives it."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _read_metadata(path: Path) -> dict[str, Any]:
    stand_ins = [(_Record, f"{module}.{name}") for module, names in _RECORDS.items() for name in names]
    with path.open("rb") as file, serialization.safe_globals(stand_ins):
        return RestrictedUnpickler(Source(file)).load().state


def _with_numbered_parameters(path: Keys, optimizers: set[Keys]) -> Keys:
    """PyTorch turns every key of a dict into a string, but an optimizer looks its state up by number."""

    def is_number(at: int) -> bool:
        return path[at - 1] == "state" and path[: at - 1] in optimizers and str(path[at]).isdecimal()

    return tuple(int(key) if at and is_number(at) else key for at, key in enumerate(path))


class _Value(Mapping[str, Any]):
    """The entry of something other than a tensor. It is read only if asked for, since it may be of any class."""

    def __init__(self, checkpoint: PyTorchCheckpoint, name: str, path: Keys) -> None:
        self._checkpoint, self._name, self._fields = checkpoint, name, dict[str, Any](path=path)

    def __getitem__(self, field: str) -> Any:
        if field == "value" and field not in self._fields:
            self._checkpoint.check(self._name, None)
            self._fields[field] = self._checkpoint.load(self._name, None)
        return self._fields[field]

    def __contains__(self, field: object) -> bool:
        return field in ("path", "value")

    def __iter__(self) -> Any:
        return iter(("path", "value"))

    def __len__(self) -> int:
        return 2


class PyTorchCheckpoint(Checkpoint):
    keeps_empty_dicts = False

    def __init__(self, folder: Path) -> None:
        metadata, self._folder = _read_metadata(folder / METADATA), folder
        self._places = {}
        for index, place in metadata["storage_data"].items():
            origin = index.state.get("offset")
            self._places[index.state["fqn"], None if origin is None else tuple(origin)] = place.state
        described = metadata["state_dict_metadata"]
        paths = {name: tuple((metadata.get("planner_data") or {}).get(name, [name])) for name in described}
        optimizers = {path[: path.index("param_groups")] for path in paths.values() if "param_groups" in path}
        entries: dict[str, Any] = {}
        for name, record in described.items():
            path = _with_numbered_parameters(paths[name], optimizers)
            entries[name] = self._tensor_entry(record.state, path) if record.state else _Value(self, name, path)
        numbered = (path[:at] for path in paths.values() for at, key in enumerate(path) if isinstance(key, int))
        super().__init__(entries, dict.fromkeys(map(dotted, numbered), "list"))

    @staticmethod
    def _tensor_entry(fields: Any, path: Keys) -> dict[str, Any]:
        shards = [{"origin": tuple(x.state["offsets"]), "shape": tuple(x.state["sizes"])} for x in fields["chunks"]]
        dtype, *_ = fields["properties"].state
        return {"path": path, "dtype": dtype, "shape": tuple(fields["size"]), "shards": shards}

    def _archive(self, name: str, origin: Keys | None) -> io.BytesIO:
        place = self._places[name, origin]
        if transforms := place.get("transform_descriptors"):
            raise NotImplementedError(f"{name} was written through {transforms}. Save it without extensions.")
        with (self._folder / Path(place["relative_path"]).name).open("rb") as file:
            file.seek(place["offset"])
            return io.BytesIO(Source(file).read(place["length"], name))

    def check(self, name: str, origin: Keys | None) -> None:
        with zipfile.ZipFile(self._archive(name, origin)) as archive:
            # PyTorch can be told to leave its checksums at zero.
            if any(member.CRC for member in archive.infolist()) and archive.testzip() is not None:
                raise ValueError(f"the checkpoint is damaged: {name} is not as it was written.")

    def load(self, name: str, origin: Keys | None) -> Any:
        return serialization.load(self._archive(name, origin), map_location="cpu", weights_only=True)

    def read(self, name: str, shard: Any) -> Tensor:
        return self.load(name, shard["origin"])

    def verify(self, name: str, shard: Any) -> None:
        self.check(name, shard["origin"])
        if self.read(name, shard).shape != shard["shape"]:
            raise ValueError(f"the checkpoint is damaged: a chunk of {name} has not the shape that {METADATA} gives.")
