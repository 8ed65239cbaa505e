"""Recurrent layers."""

from evenflame._ops.recurrent import layers
