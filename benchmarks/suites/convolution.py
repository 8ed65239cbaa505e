"""Eager convolutions, with each side in its better layout."""

import math
import random
from typing import NamedTuple

from benchmarks.workload import Workload

AWKWARD_COUNT = 100
AWKWARD_FLOPS = 5e6, 2e9


class Layer(NamedTuple):
    batch: int
    inputs: int
    outputs: int
    space: tuple[int, ...]
    kernel: int = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1

    @property
    def padding(self):
        return self.dilation * (self.kernel // 2)

    @property
    def weight_shape(self):
        return self.outputs, self.inputs // self.groups, *[self.kernel] * len(self.space)

    @property
    def out_space(self):
        spare = 2 * self.padding - self.dilation * (self.kernel - 1) - 1
        return [(size + spare) // self.stride + 1 for size in self.space]

    @property
    def flops(self):
        """As the plain sum counts them, padding included."""
        return 2 * self.batch * math.prod(self.out_space) * math.prod(self.weight_shape)

    def __str__(self):
        shape = "x".join(map(str, (self.batch, self.inputs, *self.space)))
        settings = [
            f"{name} {value}" for name in ("stride", "dilation", "groups") if (value := getattr(self, name)) > 1
        ]
        return ", ".join([f"conv{len(self.space)}d {shape} to {self.outputs}", f"kernel {self.kernel}", *settings])

    def _operands(self, t):
        shapes = (self.batch, self.inputs, *self.space), self.weight_shape, (self.outputs,)
        return [t.randn(shape) for shape in shapes]

    def _convolve(self, t, operands):
        return getattr(t, f"conv{len(self.space)}d")(*operands, self.stride, self.padding, self.dilation, self.groups)

    def forward(self, t):
        operands = self._operands(t)
        return lambda: self._convolve(t, operands)

    def backward(self, t):
        operands = [x.requires_grad_() for x in self._operands(t)]
        result = self._convolve(t, operands)
        upstream = t.randn(result.shape)

        def step():
            # As an optimizer would, so that packing the weights is paid for every time.
            operands[1].data.mul_(1)
            return t.autograd.grad(result, operands, upstream, retain_graph=True)

        return step


def _awkward_layer(draw):
    rank = draw.choice([1, 2, 2, 2, 2, 3])
    longest = {1: 4000, 2: 90, 3: 24}[rank]
    groups = draw.choice([1, 1, 1, 1, 2, 3, 8, draw.randint(9, 200)])
    inputs, outputs = (groups * draw.randint(1, max(draw.choice([8, 70, 300]) // groups, 1)) for _ in range(2))
    space = tuple(draw.randint(3, longest) for _ in range(rank))
    settings = (draw.choice(options) for options in ([1, 1, 2, 3, 3, 3, 4, 5, 7], [1, 1, 1, 2, 3], [1, 1, 1, 2, 3, 5]))
    return Layer(draw.choice([1, 1, 2, 3, 5, 9]), inputs, outputs, space, *settings, groups)


def awkward_layers():
    draw, layers = random.Random(0), []
    while len(layers) < AWKWARD_COUNT:
        if AWKWARD_FLOPS[0] <= (layer := _awkward_layer(draw)).flops <= AWKWARD_FLOPS[1]:
            layers.append(layer)
    return layers


LAYERS = [
    *(Layer(1, 256, 256, (33, 33), dilation=dilation) for dilation in (1, 2, 6, 12, 18)),
    *(Layer(1, 64, 64, (8192,), dilation=dilation) for dilation in (1, 32, 512)),
    Layer(1, 256, 256, (33, 33), dilation=2, groups=256),
    Layer(8, 144, 144, (56, 56), groups=144),
    Layer(8, 96, 96, (56, 56), stride=2, groups=96),
]


def _row(name, layer, setup, passes=1, **options):
    return Workload(name, setup, flops=passes * layer.flops, has_images=len(layer.space) > 1, **options)


WORKLOADS = [
    *(_row(f"{layer}, forward", layer, layer.forward, target=0.9) for layer in LAYERS),
    *(_row(f"{layer}, backward", layer, layer.backward, passes=2, target=0.9) for layer in LAYERS),
    *(_row(f"awkward {layer}", layer, layer.forward, target=0.7, group="awkward shapes") for layer in awkward_layers()),
]
