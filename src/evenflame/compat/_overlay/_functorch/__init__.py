"""Additions to `_functorch`."""
