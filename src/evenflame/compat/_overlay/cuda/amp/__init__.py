"""Additions to `cuda.amp`."""
