"""Mixing DTensors with plain tensors, and with functions that were written for those."""

from evenflame.distributed.tensor.experimental._local_map import implicit_replication, local_map

__all__ = ["implicit_replication", "local_map"]
