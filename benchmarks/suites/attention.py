"""Attention alone."""

from functools import partial

from benchmarks.calls import FLOAT_BYTES, both_ways
from benchmarks.workload import Workload

HEADS, FEATURES = 12, 64


def attention(t, length, is_causal, backward):
    inputs = [t.randn(1, HEADS, length, FEATURES) for _ in range(3)]
    forward = partial(t.nn.functional.scaled_dot_product_attention, *inputs, is_causal=is_causal)
    return both_ways(t, forward, *inputs) if backward else forward


def decoding(t, length):
    query, key, value = (t.randn(1, HEADS, rows, FEATURES) for rows in (1, length, length))
    return lambda: t.nn.functional.scaled_dot_product_attention(query, key, value)


WORKLOADS = [
    *(
        Workload(
            f"{'causal ' * is_causal}attention, 12 heads of 64, length {length}, forward{' and backward' * backward}",
            partial(attention, length=length, is_causal=is_causal, backward=backward),
        )
        for length in (128, 2048)
        for is_causal in (False, True)
        for backward in (False, True)
    ),
    Workload(
        "attention of one query to 512 cached keys",
        partial(decoding, length=512),
        traffic=2 * HEADS * 512 * FEATURES * FLOAT_BYTES,
    ),
]
