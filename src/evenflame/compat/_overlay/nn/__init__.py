"""Additions to `nn`."""
