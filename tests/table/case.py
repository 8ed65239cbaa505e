"""A row of the operator table, and the inputs that rows ask for."""

import operator
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Input:
    draw: Callable[[np.random.Generator], np.ndarray]
    dtype: str | None = None
    """None is float32, or float64 where a test needs the precision."""
    differentiable: bool = True

    def fixed(self):
        """The same input, with no gradient asked for."""
        return replace(self, differentiable=False)


def uniform(low, high, *shape, dtype=None):
    # From integers, since NumPy's own floating-point draws may use the CPU's libm.
    return Input(lambda rng: low + (high - low) * (rng.integers(0, 1 << 30, shape) / (1 << 30)), dtype)


def calling(path, *arguments, **options):
    """A row's program that calls the function at a dotted path, with the tensors and then `arguments`."""
    return lambda t, *tensors: operator.attrgetter(path)(t)(*tensors, *arguments, **options)


def floats(*shape, scale=1.0, dtype=None):
    """Values spread over [-2, 2) times `scale`."""
    return uniform(-2 * scale, 2 * scale, *shape, dtype=dtype)


def integers(low, high, *shape, dtype="int64"):
    return Input(lambda rng: rng.integers(low, high, shape), dtype)


def mask(*shape):
    return Input(lambda rng: rng.integers(0, 2, shape) == 1, "bool")


def given(values, dtype=None):
    return Input(lambda rng: np.array(values), dtype)


AWKWARD = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-40, 3e38, -3e38, np.inf, -np.inf, np.nan]


class Case:
    """`run(t, *tensors)` calls the framework `t`, which is evenflame or PyTorch, and returns a tensor or several.

    name: the operator, a dash, and what the row could break.
    reference: the same on float64 NumPy arrays, as a check that needs no PyTorch.
    batch: how many leading inputs have the batch as dimension 0, as every output then has.
    grad: how many orders of derivative finite differences can check; 0 where the function has kinks or NaN.
    tolerance: the error allowed in float32, relative to the largest result.
    like_torch: False for random operators and documented differences.
    meta: False where the result's shape depends on values.
    """

    def __init__(self, name, run, *inputs, reference=None, batch=0, grad=2, tolerance=1e-5, like_torch=True, meta=True):
        self.name, self.run, self.inputs, self.reference = name, run, inputs, reference
        self.batch, self.grad, self.tolerance, self.like_torch, self.meta = batch, grad, tolerance, like_torch, meta

    def __repr__(self):
        return self.name

    def tensors(self, t, precision="float32"):
        """The inputs, the same on every call, with `requires_grad` wherever there is a gradient to test."""
        rng, made = np.random.default_rng(zlib.crc32(self.name.encode())), []
        for spec in self.inputs:
            tensor = t.tensor(np.asarray(spec.draw(rng))).to(getattr(t, spec.dtype or precision))
            made.append(tensor.requires_grad_(bool(self.grad) and spec.differentiable and tensor.is_floating_point()))
        return made

    def outputs(self, t, tensors):
        if hasattr(t, "manual_seed"):
            t.manual_seed(0)
        result = self.run(t, *tensors)
        return list(result) if isinstance(result, (tuple, list)) else [result]

    def outputs_and_gradients(self, t, tensors):
        outputs = self.outputs(t, tensors)
        return [*outputs, *gradients(t, outputs, tensors)]


def weights_like(t, tensor, seed):
    """An upstream gradient. One of all ones would hide a derivative that misplaces elements."""
    return t.tensor(floats(*tensor.shape).draw(np.random.default_rng(seed))).to(tensor.dtype)


def gradients(t, outputs, tensors, create_graph=False):
    roots, leaves = [x for x in outputs if x.requires_grad], [x for x in tensors if x.requires_grad]
    if not roots or not leaves:
        return []
    upstream = [weights_like(t, root, seed) for seed, root in enumerate(roots)]
    return list(t.autograd.grad(roots, leaves, upstream, create_graph=create_graph, materialize_grads=True))
