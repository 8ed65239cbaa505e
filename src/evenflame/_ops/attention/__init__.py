"""Scaled dot-product attention, and the multi-head attention that is built on it."""

from evenflame._ops.attention.multi_head import multi_head_attention_forward
from evenflame._ops.attention.scaled import scaled_dot_product_attention
