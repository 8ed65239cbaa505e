"""Elementary functions, activations and random numbers on four million elements."""

from benchmarks.workload import Workload

COUNT = 1 << 22


def forward(function):
    def setup(t):
        x = t.randn(COUNT)
        return lambda: function(t, x)

    return setup


def both_ways(function):
    def setup(t):
        x, upstream = t.randn(COUNT, requires_grad=True), t.randn(COUNT)
        return lambda: t.autograd.grad(function(t, x), x, upstream)

    return setup


WORKLOADS = [
    Workload("exp on 4M elements", forward(lambda t, x: x.exp())),
    Workload("tanh on 4M elements", forward(lambda t, x: x.tanh())),
    Workload("GELU on 4M elements", forward(lambda t, x: t.nn.functional.gelu(x))),
    Workload("GELU on 4M elements, and its gradient", both_ways(lambda t, x: t.nn.functional.gelu(x))),
    Workload("dropout on 4M elements, and its gradient", both_ways(lambda t, x: t.nn.functional.dropout(x, 0.1))),
    Workload("randn of 4M elements", forward(lambda t, x: t.randn_like(x))),
]
