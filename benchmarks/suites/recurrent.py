"""Stacks of LSTM and GRU layers over 100 steps."""

import functools
import itertools

from benchmarks.workload import Workload

STEPS = 100


def recurrent(kind, layers, width, batch, trains, t):
    model, x = getattr(t.nn, kind)(width, width, layers), t.randn(STEPS, batch, width)
    upstream = t.randn(STEPS, batch, width)

    def infer():
        with t.no_grad():
            return model(x)

    def train():
        model.zero_grad()
        model(x)[0].backward(upstream)

    return train if trains else infer


WORKLOADS = [
    Workload(
        f"{kind} {layers}x{width}, batch {batch}, {'training' if trains else 'inference'}",
        functools.partial(recurrent, kind, layers, width, batch, trains),
        target=1.2,
        memory=True,
    )
    for kind, (layers, width), batch, trains in itertools.product(
        ("LSTM", "GRU"), ((2, 256), (3, 512)), (1, 32), (False, True)
    )
]
