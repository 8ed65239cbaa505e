"""Know cheaply that a constant's bytes are still what they were."""

from evenflame._core.storage import Contents, Storage, changes

__all__ = ["Contents", "changes", "contents_of"]

contents_of = Storage.contents
