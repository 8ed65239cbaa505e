"""The Wishart distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame import linalg
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.distributions import constraints
from evenflame.distributions._covariance import WithCovariance
from evenflame.distributions.exp_family import ExponentialFamily
from evenflame.distributions.gamma import Gamma

__all__ = ["Wishart"]


class Wishart(WithCovariance, ExponentialFamily):
    """Of the sum of the outer products of `df` normal vectors with the given covariance."""

    arg_constraints = {**WithCovariance.arg_constraints, "df": constraints.positive}
    support = constraints.positive_definite
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        df, size = ops.as_tensor(df, matrix.dtype, matrix.device), matrix.shape[-1]
        if (df <= size - 1).any():
            raise ValueError(f"Wishart: df must exceed {size - 1} for matrices of size {size}, but got {df}.")
        batch_shape = ops.broadcast_shapes(df.shape, matrix.shape[:-2])
        self.df = df.expand(batch_shape)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, (size, size), validate_args)
        self._unbroadcasted_scale_tril = self._factored(name, matrix, matrix.dtype)

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df[..., None, None] - self.event_shape[0] - 1
        return excess.masked_fill(excess <= 0, math.nan) * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        diagonal = linalg.diagonal(self.covariance_matrix)
        products = diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2)
        return self.df[..., None, None] * (self.covariance_matrix.square() + products)

    def rsample(self, sample_shape: Sequence[int] = (), max_try_correction: int | None = None) -> Tensor:
        """Draw by Bartlett's decomposition. What rounding makes singular is drawn again, up to 10 times by default."""
        sample = self._draw(sample_shape)
        for _ in range(10 if max_try_correction is None else max_try_correction):
            if (is_valid := self.support.check(sample)).all():
                break
            sample = ops.where(is_valid[..., None, None], sample, self._draw(sample_shape))
        return sample

    def _draw(self, sample_shape: Sequence[int]) -> Tensor:
        chi = Gamma(self._half_degrees(), 0.5, validate_args=False).rsample(sample_shape).sqrt()
        triangle = chi.new_empty(self._extended_shape(sample_shape)).normal_().tril(-1) + chi.diag_embed()
        factor = self._unbroadcasted_scale_tril @ triangle
        return factor @ factor.mT

    def log_prob(self, value: Tensor) -> Tensor:
        trace = (self.precision_matrix * self._checked(value)).sum((-2, -1))
        return (
            self._power() * linalg.slogdet(value).logabsdet
            - trace / 2
            - self._log_volume(self.df, self._half_log_det())
        )

    def entropy(self) -> Tensor:
        size = self.event_shape[0]
        mean_log_det = self._half_degrees().digamma().sum(-1) + size * scalar_math.log(2) + 2 * self._half_log_det()
        return self._log_volume(self.df, self._half_log_det()) - self._power() * mean_log_det + self.df * size / 2

    def _half_degrees(self) -> Tensor:
        return (self.df.unsqueeze(-1) - ops.arange(self.event_shape[0], device=self.df.device)) / 2

    def _power(self) -> Tensor:
        """The exponent of the determinant in the density."""
        return (self.df - self.event_shape[0] - 1) / 2

    def _log_volume(self, df: Tensor, half_log_det: Tensor) -> Tensor:
        size = self.event_shape[0]
        return df * (half_log_det + size * scalar_math.log(2) / 2) + (df / 2).mvlgamma(size)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return -self.precision_matrix / 2, self._power()

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        slope, power = natural_params
        return self._log_volume(2 * power + self.event_shape[0] + 1, -linalg.slogdet(-2 * slope).logabsdet / 2)
