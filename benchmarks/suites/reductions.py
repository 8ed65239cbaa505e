"""Reductions, normalisations, losses, pooling and sorting."""

import numpy as np

from benchmarks.workload import Workload


def values(t, *shape):
    return t.tensor(np.random.default_rng(0).standard_normal(shape, dtype=np.float32))


def labels(t, classes, *shape):
    return t.tensor(np.random.default_rng(0).integers(0, classes, shape))


def forward(run, *shape):
    def setup(t):
        x = values(t, *shape)
        return lambda: run(t, x)

    return setup


def both_ways(t, run, *leaves):
    """The forward pass, and the gradient of every leaf."""
    for leaf in leaves:
        leaf.requires_grad_()
    upstream = values(t, *run().shape)
    return lambda: t.autograd.grad(run(), leaves, upstream)


def training(make_layer, *shape):
    def setup(t):
        layer, x = make_layer(t.nn), values(t, *shape)
        return both_ways(t, lambda: layer(x), x, *layer.parameters())

    return setup


def layer_norm(t):
    layer, x = t.nn.LayerNorm(1024).requires_grad_(False), values(t, 4096, 1024)
    return lambda: layer(x)


def cross_entropy(samples, classes):
    def setup(t):
        x, target = values(t, samples, classes), labels(t, classes, samples)
        return both_ways(t, lambda: t.nn.functional.cross_entropy(x, target), x)

    return setup


def embedding(t):
    weight, index = values(t, 32768, 256), labels(t, 32768, 32, 256)
    return both_ways(t, lambda: t.nn.functional.embedding(index, weight), weight)


def pool_and_unpool(t):
    pool, unpool, x = t.nn.MaxPool2d(2, return_indices=True), t.nn.MaxUnpool2d(2), values(t, 16, 64, 128, 128)
    return both_ways(t, lambda: unpool(*pool(x)), x)


WORKLOADS = [
    Workload("sum of 4M elements", forward(lambda t, x: x.sum(), 4096, 1024)),
    Workload("sum of 4096x1024 by rows", forward(lambda t, x: x.sum(1), 4096, 1024)),
    Workload("sum of 4096x1024 by columns", forward(lambda t, x: x.sum(0), 4096, 1024)),
    Workload("softmax of 4096x1024", forward(lambda t, x: x.softmax(1), 4096, 1024)),
    Workload("layer norm of 4096x1024", layer_norm),
    Workload("layer norm of 4096x1024, forward and backward", training(lambda nn: nn.LayerNorm(1024), 4096, 1024)),
    Workload(
        "batch norm of 16x64x32x32, forward and backward", training(lambda nn: nn.BatchNorm2d(64), 16, 64, 32, 32)
    ),
    Workload("batch norm of 16x256x4x4, forward and backward", training(lambda nn: nn.BatchNorm2d(256), 16, 256, 4, 4)),
    Workload("cross entropy of 512x8192, forward and backward", cross_entropy(512, 8192)),
    Workload("cross entropy of 256x10, forward and backward", cross_entropy(256, 10)),
    Workload("embedding of 8192 in 32768x256, forward and backward", embedding),
    Workload("MaxPool and MaxUnpool of 16x64x128x128, forward and backward", pool_and_unpool),
    Workload(
        "MaxPool 3x3 of 16x64x32x32, forward and backward", training(lambda nn: nn.MaxPool2d(3, 2, 1), 16, 64, 32, 32)
    ),
    Workload(
        "bilinear doubling of 8x32x64x64, forward and backward",
        training(lambda nn: nn.Upsample(scale_factor=2, mode="bilinear"), 8, 32, 64, 64),
    ),
    Workload("sort of 16x50257", forward(lambda t, x: x.sort(), 16, 50257)),
    Workload("top 50 of 16x50257", forward(lambda t, x: x.topk(50), 16, 50257)),
]
