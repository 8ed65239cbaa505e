"""Collectives that have gradients."""

from evenflame.distributed.nn import functional
from evenflame.distributed.nn.functional import *

__all__ = ["functional"]
__all__ += functional.__all__
