"""Distributions whose spread is given as a covariance matrix, its inverse, or its lower Cholesky factor."""

from __future__ import annotations

from evenflame import linalg
from evenflame._core.dtypes import dtype
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions import constraints
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.utils import lazy_property


class WithCovariance(Distribution):
    arg_constraints = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    _unbroadcasted_scale_tril: Tensor

    def _given(self, *matrices: Tensor | None) -> tuple[str, Tensor]:
        names = list(WithCovariance.arg_constraints)
        given = [(name, matrix) for name, matrix in zip(names, matrices, strict=True) if matrix is not None]
        if len(given) != 1 or given[0][1].ndim < 2 or given[0][1].shape[-1] != given[0][1].shape[-2]:
            raise ValueError(f"{type(self).__name__}: give a square matrix as exactly one of {names}.")
        return given[0]

    @staticmethod
    def _factored(name: str, matrix: Tensor, dtype: dtype) -> Tensor:
        if name == "precision_matrix":
            matrix = ops.cholesky_inverse(linalg.cholesky(matrix.double()))
        return matrix if name == "scale_tril" else linalg.cholesky(matrix).to(dtype)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._unbroadcasted_scale_tril.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        return (factor @ factor.mT).expand(*self.batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return ops.cholesky_inverse(self._unbroadcasted_scale_tril).expand(*self.batch_shape, -1, -1)

    def _half_log_det(self) -> Tensor:
        return linalg.diagonal(self._unbroadcasted_scale_tril).log().sum(-1)

    def _whitened_square(self, columns: Tensor) -> Tensor:
        """The sum of the columns' squared Mahalanobis lengths."""
        factor = self._unbroadcasted_scale_tril
        if factor.ndim > 2 or columns.ndim == 2:
            return linalg.solve_triangular(factor, columns, upper=False).square().sum((-2, -1))
        # One factor serves all, so they make one system.
        rows = linalg.solve_triangular(factor.mT, columns.mT.flatten(0, -2), upper=True, left=False)
        return rows.reshape(columns.mT.shape).square().sum((-2, -1))
