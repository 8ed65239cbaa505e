"""Additions to `autograd`."""
