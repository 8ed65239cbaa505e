"""Matrix products, and all that is made of them."""

from evenflame._ops.products import contractions, einsum, matrices
