"""Key-value stores that several processes share, through which ranks find each other."""

from evenflame.distributed._stores.base import HashStore, PrefixStore, Store
from evenflame.distributed._stores.file import FileStore
from evenflame.distributed._stores.tcp import TCPStore

__all__ = ["FileStore", "HashStore", "PrefixStore", "Store", "TCPStore"]
