"""Whole training steps, and the optimizers alone."""

import functools
import itertools

from benchmarks.workload import Workload


def mlp_step(t, batch, widths):
    layers = [layer for sizes in itertools.pairwise(widths) for layer in (t.nn.Linear(*sizes), t.nn.ReLU())]
    model = t.nn.Sequential(*layers[:-1])
    optimizer = t.optim.Adam(model.parameters())
    # Fresh labels each step: once a batch is learnt by heart, both sides spend their time on denormal gradients.
    x, labels = t.randn(batch, widths[0]), itertools.cycle(t.randint(widths[-1], (64, batch)).unbind())

    def step():
        optimizer.zero_grad()
        t.nn.functional.cross_entropy(model(x), next(labels)).backward()
        optimizer.step()

    return step


def optimizer_step(t, name, count, size, **settings):
    parameters = [t.nn.Parameter(t.randn(size)) for _ in range(count)]
    for parameter in parameters:
        parameter.grad = t.randn(size)
    return getattr(t.optim, name)(parameters, **settings).step


WORKLOADS = [
    *(
        Workload(
            f"training step, MLP {'-'.join(map(str, widths))}, batch {batch}, Adam",
            functools.partial(mlp_step, batch=batch, widths=widths),
            memory=True,
        )
        for batch, widths in [(256, (784, 1024, 1024, 10)), (32, (64, 128, 10))]
    ),
    *(
        Workload(
            f"optimizer step, {label}, {count} tensors of {size}",
            functools.partial(optimizer_step, name=name, count=count, size=size, **settings),
        )
        for label, name, settings in [
            ("SGD with momentum", "SGD", {"momentum": 0.9}),
            ("AdamW(fused=True)", "AdamW", {"fused": True}),
            ("AdamW", "AdamW", {}),
        ]
        for count, size in [(8, 1 << 20), (200, 256)]
    ),
]
