"""Additions to `autograd`."""

from evenflame.compat._overlay.autograd.grad_mode import set_multithreading_enabled
