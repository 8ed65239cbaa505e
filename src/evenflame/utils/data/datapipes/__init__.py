"""Datasets that are built by chaining steps: `IterableWrapper(items).shuffle().map(load).batch(32)`."""

from evenflame.utils.data.datapipes import datapipe, iter, map

__all__ = ["datapipe", "iter", "map"]
