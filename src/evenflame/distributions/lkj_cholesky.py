"""The LKJ distribution (Lewandowski, Kurowicka and Joe, 2009)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame import linalg
from evenflame._core.grad_mode import no_grad
from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.distributions import constraints
from evenflame.distributions.beta import Beta
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.utils import broadcast_all
from evenflame.nn.functional import pad

__all__ = ["LKJCholesky"]


class LKJCholesky(Distribution):
    """Of the Cholesky factor of a correlation matrix `R` of a density proportional to `det(R) ** (concentration - 1)`.

    The rows are independent. The part of row `i` left of the diagonal has a uniform direction, and its squared length
    follows `Beta(i / 2, concentration + (dim - 1 - i) / 2)`.
    """

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, but got {dim}.")
        self.dim = dim
        (self.concentration,) = broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _row_shapes(self) -> tuple[Tensor, Tensor]:
        halves = ops.arange(1, self.dim, dtype=self.concentration.dtype, device=self.concentration.device) / 2
        return halves, self.concentration.unsqueeze(-1) + (self.dim - 1) / 2 - halves

    @no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        squared_length = pad(Beta(*self._row_shapes(), validate_args=False).sample(sample_shape), (1, 0))
        normal = self.concentration.new_empty(self._extended_shape(sample_shape)).normal_().tril(-1)
        direction = normal / linalg.vector_norm(normal, dim=-1, keepdim=True).clamp_min(finfo(normal.dtype).tiny)
        return squared_length.sqrt().unsqueeze(-1) * direction + (1 - squared_length).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self._row_shapes()
        log_volume = a * scalar_math.log(math.pi) + b.lgamma() - (a + b).lgamma()
        return (2 * (b - 1) * linalg.diagonal(self._checked(value))[..., 1:].log() - log_volume).sum(-1)
