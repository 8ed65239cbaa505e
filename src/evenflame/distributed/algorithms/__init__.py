"""Additions to data-parallel training: uneven inputs, and other ways to reduce gradients."""

from evenflame.distributed.algorithms.join import Join, Joinable, JoinHook

__all__ = ["Join", "JoinHook", "Joinable"]
