"""Eager convolutions, channels first, and the image models that are made of them."""

import math
import random
from typing import NamedTuple

import numpy as np

from benchmarks.models import vision
from benchmarks.workload import Workload

AWKWARD_COUNT = 100
AWKWARD_FLOPS = 5e6, 2e9


def _noise(t, *shape):
    return t.tensor(np.random.default_rng(0).random(shape, dtype=np.float32) - 0.5)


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
        return [_noise(t, *shape) for shape in shapes]

    def _convolve(self, t, operands):
        return getattr(t, f"conv{len(self.space)}d")(*operands, self.stride, self.padding, self.dilation, self.groups)

    def forward(self, t):
        operands = self._operands(t)
        return lambda: self._convolve(t, operands)

    def backward(self, t):
        operands = [x.requires_grad_() for x in self._operands(t)]
        result = self._convolve(t, operands)
        upstream = _noise(t, *result.shape)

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


def _inference(build, *shape):
    def setup(t):
        model, x = build(t).eval(), _noise(t, *shape)
        return t.no_grad()(lambda: model(x))

    return setup


def _training(build, *shape):
    def setup(t):
        model, x, labels = build(t), _noise(t, *shape), t.arange(shape[0])
        optimizer = t.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

        def step():
            optimizer.zero_grad()
            t.nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()

        return step

    return setup


LAYERS = [
    *(Layer(1, 256, 256, (33, 33), dilation=dilation) for dilation in (1, 2, 6, 12, 18)),
    *(Layer(1, 64, 64, (8192,), dilation=dilation) for dilation in (1, 32, 512)),
    Layer(1, 256, 256, (33, 33), dilation=2, groups=256),
    Layer(8, 144, 144, (56, 56), groups=144),
    Layer(8, 96, 96, (56, 56), stride=2, groups=96),
]

WORKLOADS = [
    *(Workload(f"{layer}, forward", layer.forward, target=0.9, flops=layer.flops) for layer in LAYERS),
    *(Workload(f"{layer}, backward", layer.backward, target=0.9, flops=2 * layer.flops) for layer in LAYERS),
    Workload("eager ResNet-18 inference, 1x224x224", _inference(vision.resnet18, 1, 3, 224, 224)),
    Workload("eager ResNet-50 inference, 1x224x224", _inference(vision.resnet50, 1, 3, 224, 224)),
    Workload("eager MobileNetV2 inference, 1x224x224", _inference(vision.mobilenet_v2, 1, 3, 224, 224)),
    Workload("eager DeepLab head inference, 1x33x33", _inference(vision.deeplab_head, 1, 512, 33, 33)),
    Workload("eager ResNet-18 training step, 16x64x64", _training(vision.resnet18, 16, 3, 64, 64), memory=True),
    Workload("eager MobileNetV2 training step, 16x64x64", _training(vision.mobilenet_v2, 16, 3, 64, 64), memory=True),
    *(Workload(f"awkward {layer}", layer.forward, target=0.7, flops=layer.flops) for layer in awkward_layers()),
]
