"""Pipes of paths, open files and their contents."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterator, Sequence
from typing import Any

from evenflame.utils.data.datapipes.datapipe import IterDataPipe, functional_datapipe


class _StatedLength(IterDataPipe[Any]):
    length: int

    def __len__(self) -> int:
        if self.length < 0:
            raise TypeError(f"{type(self).__name__} has no length unless it is given one.")
        return self.length


@functional_datapipe("list_files")
class FileLister(_StatedLength):
    """The files under `root`, one folder or several, whose names match a mask. They are always sorted."""

    def __init__(
        self,
        root: Any = ".",
        masks: str | Sequence[str] = "",
        *,
        recursive: bool = False,
        abspath: bool = False,
        non_deterministic: bool = False,
        length: int = -1,
    ) -> None:
        self.datapipe = [root] if isinstance(root, (str, os.PathLike)) else root
        self.masks = [masks or "*"] if isinstance(masks, str) else masks or ["*"]
        self.recursive, self.abspath, self.length = recursive, abspath, length

    def _files(self, root: str) -> Iterator[str]:
        if not os.path.isdir(root):
            os.stat(root)  # Raises for a path that does not exist.
            yield root
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = sorted(subfolders) if self.recursive else []
            yield from (os.path.join(folder, name) for name in sorted(names))

    def __iter__(self) -> Iterator[str]:
        for root in self.datapipe:
            for path in self._files(os.path.abspath(root) if self.abspath else os.fspath(root)):
                if any(fnmatch.fnmatch(os.path.basename(path), mask) for mask in self.masks):
                    yield path


@functional_datapipe("open_files")
class FileOpener(_StatedLength):
    """Each path with its open file, which the next step is to close."""

    def __init__(self, datapipe: Any, mode: str = "r", encoding: str | None = None, length: int = -1) -> None:
        if mode not in ("b", "t", "r", "rb", "rt"):
            raise ValueError(f"open_files only reads, but got mode {mode!r}.")
        self.datapipe, self.mode, self.encoding, self.length = datapipe, "r" + mode.lstrip("r"), encoding, length

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((path, open(path, self.mode, encoding=self.encoding)) for path in self.datapipe)


@functional_datapipe("read_from_stream")
class StreamReader(IterDataPipe[Any]):
    """Each path with its file's contents, whole or in pieces of `chunk`."""

    def __init__(self, datapipe: Any, chunk: int | None = None) -> None:
        self.datapipe, self.chunk = datapipe, chunk

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for path, file in self.datapipe:
            with file:
                while piece := file.read(self.chunk):
                    yield path, piece
