"""Causal masks for `scaled_dot_product_attention`, as plain tensors of bools."""

import evenflame


def causal_upper_left(queries: int, keys: int, /) -> evenflame.Tensor:
    """The first query sees the first key, as with `is_causal`."""
    return evenflame.ones(queries, keys, dtype=evenflame.bool).tril()


def causal_lower_right(queries: int, keys: int, /) -> evenflame.Tensor:
    """The last query sees every key, as when the earlier keys come from a cache."""
    return evenflame.ones(queries, keys, dtype=evenflame.bool).tril(keys - queries)
