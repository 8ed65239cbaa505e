"""Sharing memory with other array libraries."""

from evenflame._ops.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
