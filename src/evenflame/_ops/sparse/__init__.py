"""Sparse tensors: COO, CSR and CSC.

One is a `Pattern` and a dense tensor of values. Each operator that takes one has a rule, written in ordinary operators
on those two, so gradients and the promise come with them. Only the products have kernels of their own.
"""

from evenflame._ops.sparse import arithmetic, construction, products, structure
