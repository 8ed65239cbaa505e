"""The optimizers alone."""

import functools

from benchmarks.calls import FLOAT_BYTES
from benchmarks.workload import Workload


def optimizer_step(t, name, count, size, **settings):
    parameters = [t.nn.Parameter(t.randn(size)) for _ in range(count)]
    for parameter in parameters:
        parameter.grad = t.randn(size)
    optimizer = getattr(t.optim, name)(parameters, **settings)

    def step():
        optimizer.step()
        return parameters[0]

    return step


WORKLOADS = [
    Workload(
        f"optimizer step, {label}, {count} tensors of {size}",
        functools.partial(optimizer_step, name=name, count=count, size=size, **settings),
        # A gradient is read, and a parameter and its buffers are written too.
        traffic=(3 + 2 * buffers) * count * size * FLOAT_BYTES,
    )
    for label, name, buffers, settings in [
        ("SGD with momentum", "SGD", 1, {"momentum": 0.9}),
        ("AdamW(fused=True)", "AdamW", 2, {"fused": True}),
        ("AdamW", "AdamW", 2, {}),
    ]
    for count, size in [(8, 1 << 20), (200, 256)]
]
