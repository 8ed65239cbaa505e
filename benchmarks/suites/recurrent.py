"""Stacks of LSTM and GRU layers over 100 steps."""

import functools
import itertools

from benchmarks.calls import both_ways, inference
from benchmarks.workload import Workload

STEPS = 100


def recurrent(kind, layers, width, batch, trains, t):
    model, x = getattr(t.nn, kind)(width, width, layers), t.randn(STEPS, batch, width)
    return both_ways(t, lambda: model(x)[0], *model.parameters()) if trains else inference(t, model, x)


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
