"""Additions to `distributed`."""
