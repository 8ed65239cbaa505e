"""Additions to `cuda`."""
