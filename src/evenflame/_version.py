__version__ = "0.1.0"

numerics_version = 2
"""Rises whenever any result's bits change."""
