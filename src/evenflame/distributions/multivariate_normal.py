"""The multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame import linalg
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._families import LOG_ROOT_TAU
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.utils import lazy_property

__all__ = ["MultivariateNormal"]


class MultivariateNormal(Distribution):
    """With mean `loc`, and one of a covariance, its inverse, or its lower Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1 or not loc.ndim or given[0][1].shape[-2:] != (loc.shape[-1],) * 2:
            raise ValueError(
                f"MultivariateNormal: give a vector loc, and a matrix of its size as one of {list(forms)}."
            )
        name, matrix = given[0]
        batch_shape = ops.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch_shape, -1)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        if name == "precision_matrix":
            matrix = ops.cholesky_inverse(linalg.cholesky(matrix.double()))
        self._factor = matrix if name == "scale_tril" else linalg.cholesky(matrix).to(loc.dtype)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._factor.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return (self._factor @ self._factor.mT).expand(*self.batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return ops.cholesky_inverse(self._factor).expand(*self.batch_shape, -1, -1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + (
            self._factor @ self.loc.new_empty(self._extended_shape(sample_shape)).normal_().unsqueeze(-1)
        ).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._whitened_square((self._checked(value) - self.loc).unsqueeze(-1)) - self._log_volume()

    def entropy(self) -> Tensor:
        return (self._log_volume() + 0.5 * self.event_shape[0]).expand(self.batch_shape)

    def _log_volume(self) -> Tensor:
        return linalg.diagonal(self._factor).log().sum(-1) + LOG_ROOT_TAU * self.event_shape[0]

    def _whitened_square(self, columns: Tensor) -> Tensor:
        if self._factor.ndim > 2 or columns.ndim == 2:
            return linalg.solve_triangular(self._factor, columns, upper=False).square().sum((-2, -1))
        # One factor serves all, so they make one system.
        rows = linalg.solve_triangular(self._factor.mT, columns.mT.flatten(0, -2), upper=True, left=False)
        return rows.reshape(columns.mT.shape).square().sum((-2, -1))
