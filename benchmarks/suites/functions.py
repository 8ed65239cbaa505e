"""Elementary functions, activations and random numbers on four million elements."""

from benchmarks.calls import FLOAT_BYTES, forward, forward_and_backward
from benchmarks.workload import Workload

COUNT = 1 << 22
BYTES = FLOAT_BYTES * COUNT


def gelu(t, x):
    return t.nn.functional.gelu(x)


WORKLOADS = [
    Workload("exp on 4M elements", forward(lambda t, x: x.exp(), COUNT), traffic=2 * BYTES),
    Workload("tanh on 4M elements", forward(lambda t, x: x.tanh(), COUNT), traffic=2 * BYTES),
    Workload("GELU on 4M elements", forward(gelu, COUNT), traffic=2 * BYTES),
    Workload("GELU on 4M elements, and its gradient", forward_and_backward(gelu, COUNT), traffic=5 * BYTES),
    Workload(
        "dropout on 4M elements, and its gradient",
        forward_and_backward(lambda t, x: t.nn.functional.dropout(x, 0.1), COUNT),
        traffic=4 * BYTES,
        tolerance=None,
    ),
    Workload("randn of 4M elements", forward(lambda t, x: t.randn_like(x), COUNT), traffic=BYTES, tolerance=None),
]
