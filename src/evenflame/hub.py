"""Download weights once, into the folder that PyTorch uses too."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlparse as _urlparse

from evenflame._core.files import write_atomically
from evenflame.serialization import load as _load

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

_HASH_IN_NAME = re.compile(r"-([a-f0-9]*)\.")
_CHUNK_BYTES = 1 << 20
_PATIENCE_SECONDS = 60
_chosen_dir: str | None = None


def _get_torch_home() -> str:
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(caches, "torch")))


def get_dir() -> str:
    """Return the folder of downloads: that of `set_dir`, or `hub` in `$TORCH_HOME` or `~/.cache/torch`."""
    return _chosen_dir or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Set the folder of downloads."""
    global _chosen_dir
    _chosen_dir = os.path.expanduser(d)


class _Counter:
    """Stands in for tqdm where that is not installed."""

    n = 0

    def update(self, n: int = 1) -> None:
        self.n += n

    def close(self) -> None:
        pass

    def __enter__(self) -> _Counter:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def _progress_bar(**options: Any) -> Any:
    try:
        from tqdm import tqdm  # type: ignore[import-untyped,unused-ignore]
    except ImportError:
        return _Counter()
    return tqdm(**options)


def _chunks(url: str, hash_prefix: str | None, progress: bool) -> Iterator[bytes]:
    from urllib.request import Request, urlopen

    digest, received = hashlib.sha256(), 0
    with urlopen(Request(url, headers={"User-Agent": "evenflame"}), timeout=_PATIENCE_SECONDS) as response:
        size = int(response.headers.get("Content-Length", 0))
        with _progress_bar(total=size or None, disable=not progress, unit="B", unit_scale=True) as bar:
            while chunk := response.read(_CHUNK_BYTES):
                digest.update(chunk)
                bar.update(len(chunk))
                received += len(chunk)
                yield chunk
    if received < size:
        raise RuntimeError(f"the download of {url} ended after {received} of {size} bytes.")
    if not digest.hexdigest().startswith(hash_prefix or ""):
        raise RuntimeError(f"invalid hash value: {url} should start with {hash_prefix}, but is {digest.hexdigest()}.")


def download_url_to_file(url: str, dst: str, hash_prefix: str | None = None, progress: bool = True) -> None:
    """Download a whole file or none of it. Its SHA-256 must start with `hash_prefix`."""
    write_atomically(os.path.expanduser(dst), _chunks(url, hash_prefix, progress))


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Load a checkpoint, downloading it unless it is in `model_dir`. `check_hash` reads a hash from its name."""
    folder = model_dir or os.path.join(get_dir(), "checkpoints")
    path = os.path.join(folder, name := file_name or os.path.basename(_urlparse(url).path))
    if not os.path.exists(path):
        os.makedirs(folder, exist_ok=True)
        print(f"Downloading {url} to {path}", file=sys.stderr)
        named = _HASH_IN_NAME.search(name) if check_hash else None
        download_url_to_file(url, path, named[1] if named else None, progress)
    return _load(path, map_location=map_location, weights_only=weights_only)
