"""The losses of `nn.functional`. Each computes 16-bit inputs in float32, and rounds once at the end."""

from evenflame._ops.losses import classes, ctc, elementwise, margins, numbered
