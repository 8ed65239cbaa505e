"""What plain pickles of tensors call."""

from evenflame.compat._plain_pickles import functions_of

globals().update(functions_of("torch._tensor"))
