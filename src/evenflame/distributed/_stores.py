"""Stand-ins for the stores through which PyTorch's ranks find each other. Here the launcher has done that."""

from __future__ import annotations

from typing import Any, NoReturn


class Store:
    """May be passed to `init_process_group`, but holds no keys."""

    def __init__(self, *address: Any, **options: Any) -> None:
        pass

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("stores hold no keys. Share values with broadcast_object_list or all_gather_object.")

    set = get = add = wait = check = compare_set = delete_key = num_keys = _refuse


class FileStore(Store):
    """A `Store`. No file is made."""


class HashStore(Store):
    """A `Store`."""


class TCPStore(Store):
    """A `Store`. No socket is opened."""
