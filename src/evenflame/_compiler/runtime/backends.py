"""The hook by which another engine runs parts of a graph. The engines live in a higher layer, which hands one in."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._compiler.ir.graph import Graph

Backend = Callable[[Graph], None]
"""Replaces groups of nodes with `Opaque` ones, in a graph that is simplified but not yet folded or fused."""

BackendFactory = Callable[[], Backend]
"""Makes a back end that has compiled nothing yet."""

NATIVE = "evenflame"
