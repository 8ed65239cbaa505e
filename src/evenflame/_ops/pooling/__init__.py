"""Pooling and unpooling in 1, 2 and 3 dimensions. An input is `(images, channels, *space)`, or a single image."""

from evenflame._ops.pooling import average, maximum
