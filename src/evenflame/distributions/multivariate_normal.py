"""The multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame import linalg
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions._covariance import WithCovariance
from evenflame.distributions._families import LOG_ROOT_TAU

__all__ = ["MultivariateNormal"]


class MultivariateNormal(WithCovariance):
    """With mean `loc`, and one of a covariance, its inverse, or its lower Cholesky factor."""

    arg_constraints = {"loc": constraints.real_vector, **WithCovariance.arg_constraints}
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
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        if loc.shape[-1:] != matrix.shape[-1:]:
            raise ValueError(f"MultivariateNormal: loc {list(loc.shape)} does not fit {name} {list(matrix.shape)}.")
        batch_shape = ops.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch_shape, -1)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        self._unbroadcasted_scale_tril = self._factored(name, matrix, loc.dtype)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + (self._unbroadcasted_scale_tril @ noise.unsqueeze(-1)).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._whitened_square((self._checked(value) - self.loc).unsqueeze(-1)) - self._log_volume()

    def entropy(self) -> Tensor:
        return (self._log_volume() + 0.5 * self._event_shape[0]).expand(self.batch_shape)

    def _log_volume(self) -> Tensor:
        return self._half_log_det() + LOG_ROOT_TAU * self._event_shape[0]

    def _precision_diagonal(self) -> Tensor:
        return linalg.diagonal(self.precision_matrix)
