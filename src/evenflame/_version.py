__version__ = "0.1.0"

numerics_version = 1
"""Rises whenever any result's bits change."""
