"""Operators that read or write at positions which depend on values."""

from benchmarks.workload import Workload


def gather(t):
    x, index = t.randn(1024, 1024), t.randint(1024, (1024, 1024))
    return lambda: x.gather(1, index)


def scatter_add(t):
    x, index, source = t.randn(1024, 1024), t.randint(1024, (1024, 1024)), t.randn(1024, 1024)
    return lambda: x.scatter_add(1, index, source)


def grid_sample(t):
    x, grid = t.randn(8, 16, 64, 64), t.rand(8, 64, 64, 2) * 2.2 - 1.1
    return lambda: t.nn.functional.grid_sample(x, grid, align_corners=False)


def median(t):
    x = t.randn(1024, 1024)
    return lambda: x.median()


WORKLOADS = [
    Workload("gather 1024x1024, each element apart", gather, group="reductions"),
    Workload("scatter_add 1024x1024, each element apart", scatter_add, group="reductions"),
    Workload("grid_sample 8x16x64x64", grid_sample, group="reductions"),
    Workload("median of 1024x1024", median, group="reductions"),
]
