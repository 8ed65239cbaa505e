"""Activation functions."""

from evenflame._ops.activations import functions
