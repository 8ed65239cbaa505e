"""Transforms of whole vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evenflame import linalg
from evenflame._core.limits import finfo
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.distributions import constraints
from evenflame.distributions.transforms._base import Transform
from evenflame.distributions.transforms._elementwise import SigmoidTransform, TanhTransform
from evenflame.distributions.utils import tril_matrix_to_vec, vec_to_tril_matrix
from evenflame.nn.functional import logsigmoid, pad


def _last(shape: Sequence[int], count: int = 1) -> tuple[int, ...]:
    if len(shape) < count:
        raise ValueError(f"expected at least {count} dimensions, but got shape {list(shape)}.")
    return tuple(shape[len(shape) - count :])


class ReshapeTransform(Transform):
    """Gives events of `in_shape` the shape `out_shape`."""

    bijective = True
    _settings = ("in_shape", "out_shape")

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(f"shapes {list(in_shape)} and {list(out_shape)} hold different numbers of elements.")
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    @staticmethod
    def _batch(shape: Sequence[int], event: Size) -> Size:
        if _last(shape, len(event)) != event:
            raise ValueError(f"expected a shape that ends in {list(event)}, but got {list(shape)}.")
        return Size(shape[: len(shape) - len(event)])

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._batch(shape, self.in_shape) + self.out_shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._batch(shape, self.out_shape) + self.in_shape

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(self._batch(x.shape, self.in_shape))


class SoftmaxTransform(Transform):
    """`softmax(x, -1)`. It is not one to one, so it serves optimization but not sampling."""

    domain, codomain = constraints.real_vector, constraints.simplex
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """From vectors to probabilities, one more in number: each element takes a share of what the earlier ones left.

    Zeros give equal probabilities.
    """

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective, _settings = True, ()

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], _last(shape)[0] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size((*shape[:-1], _last(shape)[0] - 1))

    @staticmethod
    def _log_pieces_after(x: Tensor) -> Tensor:
        return ops.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        share = SigmoidTransform()(x - self._log_pieces_after(x))
        return pad(share, (0, 1), value=1) * pad((1 - share).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1).clamp_min(finfo(y.dtype).tiny)
        return y[..., :-1].log() - left.log() + self._log_pieces_after(left)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() + logsigmoid(self._log_pieces_after(x) - x)).sum(-1)


class LowerCholeskyTransform(Transform):
    """Keeps the lower triangle of a matrix, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + linalg.diagonal(x).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + linalg.diagonal(y).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    """The matrix whose Cholesky factor is what `LowerCholeskyTransform` gives."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.positive_definite
    _settings = ()

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(linalg.cholesky(y))


class CorrCholeskyTransform(Transform):
    """From `n * (n - 1) / 2` numbers to the Cholesky factor of a correlation matrix of size `n`.

    Their hyperbolic tangents are partial correlations: each takes that share of the length that is left in its row.
    """

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective, _settings = True, ()

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        (count,) = _last(shape)
        size = (math.isqrt(8 * count + 1) + 1) // 2
        if size * (size - 1) != 2 * count:
            raise ValueError(f"{count} elements do not fill the triangle below a diagonal.")
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        rows, columns = _last(shape, 2)
        if rows != columns:
            raise ValueError(f"expected square matrices, but got shape {list(shape)}.")
        return Size((*shape[:-2], rows * (rows - 1) // 2))

    @staticmethod
    def _length_left(y: Tensor) -> Tensor:
        """The length of each row from each element on, for the elements below the diagonal."""
        return tril_matrix_to_vec(y.square().flip(-1).cumsum(-1).flip(-1), -1).sqrt()

    def _call(self, x: Tensor) -> Tensor:
        limit = 1 - finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(-limit, limit), -1)
        left = pad((1 - shares.square()).sqrt().cumprod(-1)[..., :-1], (1, 0), value=1)
        return (shares + ops.eye(shares.shape[-1], dtype=x.dtype, device=x.device)) * left

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / self._length_left(y)).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._length_left(y).log() + TanhTransform().log_abs_det_jacobian(x, y)).sum(-1)
