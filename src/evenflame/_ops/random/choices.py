"""Random orders, and random choices by weight."""

from __future__ import annotations

from operator import index
from typing import Unpack

from evenflame._core import dtypes
from evenflame._core.generator import Generator, next_draw
from evenflame._core.operators import function, operator
from evenflame._core.tensor import Tensor
from evenflame._ops.factories import Options, finished, new_type
from evenflame._ops.random.primitives import Multinomial, Permutation
from evenflame._ops.random.samplers import largest_whole


@function
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Return the numbers from 0 to `n - 1` in a random order."""
    type = new_type([index(n)], options, dtypes.int64)
    if type.numel - 1 > largest_whole(type.dtype):
        raise RuntimeError(f"randperm: {type.dtype} cannot tell {n} numbers apart.")
    return finished(Permutation(type)(*next_draw(generator)), options)


@operator
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Return `num_samples` indices into each row of `input`, chosen in proportion to its values."""
    return Multinomial(index(num_samples), bool(replacement))(input, *next_draw(generator))
