"""Normal vectors whose covariance is a low-rank matrix plus a diagonal one."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame import linalg
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._families import LOG_ROOT_TAU
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.utils import lazy_property

__all__ = ["LowRankMultivariateNormal"]


class LowRankMultivariateNormal(Distribution):
    """With the covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    By Woodbury's identity only a matrix of the size of the rank is factored.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        shapes = [list(x.shape) for x in (loc, cov_factor, cov_diag)]
        if not loc.ndim or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise ValueError(f"expected shapes (..., n), (..., n, rank) and (..., n), but got {shapes}.")
        batch_shape = ops.broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        self.loc, self.cov_diag = loc.expand(*batch_shape, -1), cov_diag.expand(*batch_shape, -1)
        self.cov_factor = cov_factor.expand(*batch_shape, -1, -1)
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        scaled = cov_factor.mT / cov_diag.unsqueeze(-2)
        self._capacitance_tril = linalg.cholesky(scaled @ cov_factor + _identity(cov_factor.shape[-1], loc))
        # The precision is the diagonal's inverse, less this matrix's Gram matrix.
        self._correction = linalg.solve_triangular(self._capacitance_tril, scaled, upper=False)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.cov_factor.square().sum(-1) + self.cov_diag

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self.cov_factor @ self.cov_factor.mT + self.cov_diag.diag_embed()

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return (1 / self.cov_diag).diag_embed() - self._correction.mT @ self._correction

    @lazy_property
    def scale_tril(self) -> Tensor:
        # With the diagonal scaled to 1, no eigenvalue is below 1, so rounding cannot fail the factorization.
        deviation = self.cov_diag.sqrt().unsqueeze(-1)
        scaled = self.cov_factor / deviation
        return deviation * linalg.cholesky(scaled @ scaled.mT + _identity(self.event_shape[0], scaled))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared = self.loc.new_empty((*shape[:-1], self.cov_factor.shape[-1], 1)).normal_()
        own = self.loc.new_empty(shape).normal_()
        return self.loc + (self._unbroadcasted_cov_factor @ shared).squeeze(-1) + self.cov_diag.sqrt() * own

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._whitened_square((self._checked(value) - self.loc).unsqueeze(-1)) - self._log_volume()

    def entropy(self) -> Tensor:
        return self._log_volume() + 0.5 * self.event_shape[0]

    def _log_volume(self) -> Tensor:
        half_log_det = linalg.diagonal(self._capacitance_tril).log().sum(-1) + 0.5 * self.cov_diag.log().sum(-1)
        return half_log_det + LOG_ROOT_TAU * self.event_shape[0]

    def _whitened_square(self, columns: Tensor) -> Tensor:
        diagonal_part = (columns.square() / self.cov_diag.unsqueeze(-1)).sum((-2, -1))
        return diagonal_part - (self._correction @ columns).square().sum((-2, -1))

    def _precision_diagonal(self) -> Tensor:
        return 1 / self.cov_diag - self._correction.square().sum(-2)


def _identity(size: int, like: Tensor) -> Tensor:
    return ops.eye(size, dtype=like.dtype, device=like.device)
