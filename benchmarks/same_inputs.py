"""Give every framework the same random inputs and weights, though their own streams differ."""

import collections
import contextlib
from unittest import mock

import numpy as np

channels_last = False
"""Whether this process lays out its random images and filters with their channels last."""


@contextlib.contextmanager
def shared_randomness(t):
    drawn = collections.Counter()

    def generator(shape):
        # By shape, so that it does not matter in which order a layer fills its parameters.
        drawn[shape := tuple(shape)] += 1
        return np.random.default_rng([drawn[shape], *shape])

    def filled(tensor, values):
        if channels_last and tensor.ndim in (4, 5):
            tensor.data = tensor.data.contiguous(
                memory_format=t.channels_last if tensor.ndim == 4 else t.channels_last_3d
            )
        with t.no_grad():
            return tensor.copy_(t.from_numpy(np.asarray(values)))

    def uniform_(tensor, low=0.0, high=1.0, **_):
        return filled(tensor, low + (high - low) * generator(tensor.shape).random(tuple(tensor.shape), np.float32))

    def normal_(tensor, mean=0.0, std=1.0, **_):
        return filled(tensor, mean + std * generator(tensor.shape).standard_normal(tuple(tensor.shape), np.float32))

    def randint(*bounds_and_shape, **options):
        *bounds, shape = bounds_and_shape
        low, high = (0, *bounds)[-2:]
        return t.tensor(generator(shape).integers(low, high, tuple(shape)), **options)

    factories = {
        "rand": lambda *shape, **options: uniform_(t.empty(*shape, **options)),
        "randn": lambda *shape, **options: normal_(t.empty(*shape, **options)),
        "randint": randint,
    }
    with mock.patch.multiple(t, **factories), mock.patch.multiple(t.Tensor, uniform_=uniform_, normal_=normal_):
        yield
