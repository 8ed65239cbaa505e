"""Low-discrepancy sequences. SciPy supplies the plain Sobol points, which are exact integers."""

from __future__ import annotations

import warnings
from typing import Self

import numpy as np

from evenflame._core import dtypes
from evenflame._core.generator import Generator
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

__all__ = ["SobolEngine"]


class SobolEngine:
    """Sobol's sequence in the unit cube, with the direction numbers of Joe and Kuo. It needs SciPy.

    Args:
        dimension: the length of a point, up to `MAXDIM`.
        scramble: apply a random linear scramble and digital shift (Matousek, 1998).
        seed: for the scramble. By default it draws from the global generator.
    """

    MAXBIT = 30
    MAXDIM = 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"SobolEngine: dimension must be from 1 to {self.MAXDIM}, but got {dimension}.")
        try:
            from scipy.stats import qmc
        except ImportError as error:
            raise ModuleNotFoundError("SobolEngine needs SciPy: pip install scipy", name="scipy") from error
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        self.num_generated = 0
        self._plain = qmc.Sobol(dimension, scramble=False, bits=self.MAXBIT)
        if scramble:
            generator = None if seed is None else Generator().manual_seed(seed)
            noise = ops.randint(1 << self.MAXBIT, (self.MAXBIT + 1, dimension), generator=generator, device="cpu")
            bits = (1 << np.arange(self.MAXBIT))[:, None]
            self._shift = np.array(noise[-1].tolist())
            # Each bit of a point flips itself and some less significant ones, so the map can be inverted.
            self._flips = bits | (np.array(noise[:-1].tolist()) & (bits - 1))

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
        """Return the next `n` points, as `(n, dimension)`."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The balance properties")
            points = (self._plain.random(n) * (1 << self.MAXBIT)).astype(np.int64)
        self.num_generated += n
        if self.scramble:
            scrambled = np.broadcast_to(self._shift, points.shape)
            for bit, flips in enumerate(self._flips):
                scrambled = scrambled ^ ((points >> bit) & 1) * flips
            points = scrambled
        result = ops.tensor(points).to(dtype or dtypes.get_default_dtype()) / (1 << self.MAXBIT)
        return result if out is None else out.resize_(result.shape).copy_(result)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
        """Return the next `2 ** m` points. The total drawn must then be a power of two, for the points to balance."""
        if (total := self.num_generated + (1 << m)).bit_count() != 1:
            raise ValueError(f"draw_base2: that would make {total} points, which is not a power of two. Use draw.")
        return self.draw(1 << m, out, dtype)

    def reset(self) -> Self:
        """Go back to the first point."""
        self._plain.reset()
        self.num_generated = 0
        return self

    def fast_forward(self, n: int) -> Self:
        """Skip `n` points."""
        if n:
            self._plain.fast_forward(n)
        self.num_generated += n
        return self

    def __repr__(self) -> str:
        options = ", scramble=True" * self.scramble + f", seed={self.seed}" * (self.seed is not None)
        return f"SobolEngine(dimension={self.dimension}{options})"
