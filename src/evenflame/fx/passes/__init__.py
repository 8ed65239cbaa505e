"""Analyses of graphs."""

from evenflame.fx.passes import shape_prop

__all__ = ["shape_prop"]
