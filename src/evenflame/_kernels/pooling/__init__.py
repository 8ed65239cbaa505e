"""Pooling and unpooling of `(images, channels, *space)` buffers."""

from evenflame._kernels.pooling.placement import pick, place
from evenflame._kernels.pooling.pool import average_pool, average_pool_gradient, max_pool
from evenflame._kernels.pooling.windows import Adaptive, Sliding, Windows
