"""Random orders, and random choices by weight."""

from __future__ import annotations

from operator import index
from typing import Unpack

from evenflame._core import dtypes
from evenflame._core.generator import Generator, next_draw
from evenflame._core.operators import function, operator, ops, overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.factories import Options, finished, new_type
from evenflame._ops.outputs import computed_into
from evenflame._ops.random.primitives import Multinomial, Permutation
from evenflame._ops.random.samplers import largest_whole


@function
def randperm(
    n: int, *, generator: Generator | None = None, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return the numbers from 0 to `n - 1` in a random order.

    Args:
        generator: where the random numbers come from, by default the global one.
        options: `dtype`, `device` and `requires_grad`.

    Example:
        >>> ef.randperm(5).sort().values
        tensor([0, 1, 2, 3, 4])
    """
    if out is not None:
        return computed_into(out, randperm, n, generator=generator, **options)
    type = new_type([index(n)], options, dtypes.int64)
    if type.numel - 1 > largest_whole(type.dtype):
        raise RuntimeError(f"randperm: {type.dtype} cannot tell {n} numbers apart.")
    return finished(Permutation(type)(*next_draw(generator)), options)


@operator
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Return `num_samples` indices into each row of `input`, chosen in proportion to its values.

    Args:
        input: weights that are not negative. They need not sum to 1.
        replacement: whether an index may be drawn again.
        generator: where the random numbers come from, by default the global one.

    Shape:
        From `([N,] C)` to int64 `([N,] num_samples)`.

    Example:
        >>> ef.multinomial(ef.tensor([0.0, 3.0, 0.0]), 2, replacement=True)
        tensor([1, 1])
    """
    return Multinomial(index(num_samples), bool(replacement))(input, *next_draw(generator))


@overridable
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """Return a differentiable sample of the classes along `dim`: one-hot if `hard`, with the soft one's gradient.

    `eps` cannot matter, since the noise is never infinite.
    """
    noise = ops.empty_like(logits, dtype=dtypes.at_least_float32(logits.dtype)).exponential_().log()
    soft = ((logits - noise) / tau).softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    return ops.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0) + (soft - soft.detach())
