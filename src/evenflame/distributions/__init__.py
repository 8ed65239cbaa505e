"""Probability distributions."""

from evenflame.distributions import constraints
from evenflame.distributions.distribution import Distribution

__all__ = ["Distribution", "constraints"]
