"""Reductions, normalisations, losses, pooling and sorting."""

from benchmarks.calls import FLOAT_BYTES, both_ways, forward
from benchmarks.workload import Workload

MATRIX_BYTES = 4096 * 1024 * FLOAT_BYTES


def training(make_layer, *shape):
    def setup(t):
        layer, x = make_layer(t.nn), t.randn(*shape)
        return both_ways(t, lambda: layer(x), x, *layer.parameters())

    return setup


def layer_norm(t):
    layer, x = t.nn.LayerNorm(1024).requires_grad_(False), t.randn(4096, 1024)
    return lambda: layer(x)


def cross_entropy(samples, classes):
    def setup(t):
        x, target = t.randn(samples, classes), t.randint(classes, (samples,))
        return both_ways(t, lambda: t.nn.functional.cross_entropy(x, target), x)

    return setup


def embedding(t):
    weight, index = t.randn(32768, 256), t.randint(32768, (32, 256))
    return both_ways(t, lambda: t.nn.functional.embedding(index, weight), weight)


def pool_and_unpool(t):
    pool, unpool, x = t.nn.MaxPool2d(2, return_indices=True), t.nn.MaxUnpool2d(2), t.randn(16, 64, 128, 128)
    return both_ways(t, lambda: unpool(*pool(x)), x)


WORKLOADS = [
    Workload("sum of 4M elements", forward(lambda t, x: x.sum(), 4096, 1024), traffic=MATRIX_BYTES),
    Workload("sum of 4096x1024 by rows", forward(lambda t, x: x.sum(1), 4096, 1024), traffic=MATRIX_BYTES),
    Workload("sum of 4096x1024 by columns", forward(lambda t, x: x.sum(0), 4096, 1024), traffic=MATRIX_BYTES),
    Workload("softmax of 4096x1024", forward(lambda t, x: x.softmax(1), 4096, 1024), traffic=2 * MATRIX_BYTES),
    Workload("layer norm of 4096x1024", layer_norm, traffic=2 * MATRIX_BYTES),
    Workload(
        "layer norm of 4096x1024, forward and backward",
        training(lambda nn: nn.LayerNorm(1024), 4096, 1024),
        traffic=5 * MATRIX_BYTES,
    ),
    Workload(
        "batch norm of 16x64x32x32, forward and backward",
        training(lambda nn: nn.BatchNorm2d(64), 16, 64, 32, 32),
        traffic=5 * 16 * 64 * 32 * 32 * FLOAT_BYTES,
        has_images=True,
    ),
    Workload(
        "batch norm of 16x256x4x4, forward and backward",
        training(lambda nn: nn.BatchNorm2d(256), 16, 256, 4, 4),
        has_images=True,
    ),
    Workload("cross entropy of 512x8192, forward and backward", cross_entropy(512, 8192), traffic=3 * MATRIX_BYTES),
    Workload("cross entropy of 256x10, forward and backward", cross_entropy(256, 10)),
    Workload(
        "embedding of 8192 in 32768x256, forward and backward",
        embedding,
        traffic=(32768 + 3 * 8192) * 256 * FLOAT_BYTES,
    ),
    Workload("MaxPool and MaxUnpool of 16x64x128x128, forward and backward", pool_and_unpool, has_images=True),
    Workload(
        "MaxPool 3x3 of 16x64x32x32, forward and backward",
        training(lambda nn: nn.MaxPool2d(3, 2, 1), 16, 64, 32, 32),
        has_images=True,
    ),
    Workload(
        "bilinear doubling of 8x32x64x64, forward and backward",
        training(lambda nn: nn.Upsample(scale_factor=2, mode="bilinear"), 8, 32, 64, 64),
        has_images=True,
    ),
    Workload("sort of 16x50257", forward(lambda t, x: x.sort(), 16, 50257)),
    Workload("top 50 of 16x50257", forward(lambda t, x: x.topk(50), 16, 50257)),
]
