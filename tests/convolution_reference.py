"""Convolutions from their definition, a tap at a time, in NumPy."""

from typing import NamedTuple

import numpy as np


class Geometry(NamedTuple):
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int = 1

    def out_space(self, space, taps):
        axes = zip(space, taps, self.stride, self.padding, self.dilation, strict=True)
        return [(size + 2 * pad - gap * (count - 1) - 1) // step + 1 for size, count, step, pad, gap in axes]

    def convolve(self, x, weight):
        out_space, padded = self.out_space(x.shape[2:], weight.shape[2:]), self._padded(x)
        result = np.zeros((len(x), self.groups, len(weight) // self.groups, *out_space))
        for tap, pixels in self._taps(weight.shape, out_space):
            result += np.einsum("ngc...,goc->ngo...", padded[pixels], self._split(weight, 0)[tap])
        return result.reshape(len(x), len(weight), *out_space)

    def input_gradient(self, shape, weight, grad):
        padded = self._padded(np.zeros(shape))
        for tap, pixels in self._taps(weight.shape, grad.shape[2:]):
            padded[pixels] += np.einsum("ngo...,goc->ngc...", self._split(grad, 1), self._split(weight, 0)[tap])
        inside = (slice(pad, pad + size) for pad, size in zip(self.padding, shape[2:], strict=True))
        return padded[(..., *inside)].reshape(shape)

    def weight_gradient(self, x, shape, grad):
        result, padded, space = self._split(np.zeros(shape), 0), self._padded(x), "xyz"[: len(shape) - 2]
        for tap, pixels in self._taps(shape, grad.shape[2:]):
            result[tap] = np.einsum(f"ngo{space},ngc{space}->goc", self._split(grad, 1), padded[pixels])
        return result.reshape(shape)

    def _split(self, array, dim):
        return array.reshape(*array.shape[:dim], self.groups, array.shape[dim] // self.groups, *array.shape[dim + 1 :])

    def _padded(self, x):
        return self._split(np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in self.padding)]), 1)

    def _taps(self, weight_shape, out_space):
        """Each tap's index in the weight, and that of the pixels it meets in the padded input."""
        for tap in np.ndindex(*weight_shape[2:]):
            axes = zip(tap, self.dilation, out_space, self.stride, strict=True)
            pixels = (slice(at * gap, at * gap + (size - 1) * step + 1, step) for at, gap, size, step in axes)
            yield (..., *tap), (..., *pixels)
