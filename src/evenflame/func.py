"""Modules as functions of their parameters."""

from evenflame.nn.utils.stateless import functional_call

__all__ = ["functional_call"]
