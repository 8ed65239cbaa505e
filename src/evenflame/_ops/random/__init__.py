"""Operators that draw random numbers."""

from evenflame._ops.random import choices, dropout, samplers
