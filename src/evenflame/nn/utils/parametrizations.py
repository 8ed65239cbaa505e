"""Orthogonality, and weight and spectral normalisation, as parametrizations."""

from __future__ import annotations

from typing import Any

from evenflame import linalg
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops.reductions.norms import normalize
from evenflame.nn.modules.module import Module
from evenflame.nn.utils._norms import PowerIteration, lengths, with_lengths
from evenflame.nn.utils.parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_FIRST_ITERATIONS = 15


def _signed_basis(x: Tensor) -> Tensor:
    q, r = linalg.qr(x)
    return q * ops.copysign(1.0, linalg.diagonal(r).real).unsqueeze(-2)


class _Orthogonal(Module):
    """Wide matrices are transposed on the way in and out. The trained one counts only below its diagonal,
    and in the imaginary parts on it.
    """

    base: Tensor | None

    def __init__(self, weight: Tensor, method: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.method, self.use_trivialization = weight.shape, method, use_trivialization
        self.register_buffer("base", None)

    def _tall(self, x: Tensor) -> Tensor:
        return x.mT if self.shape[-2] < self.shape[-1] else x

    def forward(self, X: Tensor) -> Tensor:
        x = self._tall(X)
        rows, columns = x.shape[-2:]
        if self.method == "householder":
            taus = 2 / (1 + x.tril(-1).square().sum(-2))
            q = linalg.householder_product(x, taus) * linalg.diagonal(x).detach().sign().unsqueeze(-2)
        else:
            lower = ops.constant_pad_nd(x.tril(0 if x.is_complex() else -1), (0, rows - columns))
            skew, identity = lower - lower.mH, ops.eye(rows, dtype=x.dtype, device=x.device)
            if self.method == "cayley":
                q = linalg.solve(identity - 0.5 * skew, identity + 0.5 * skew)[..., :columns]
            else:
                q = linalg.matrix_exp(skew)[..., :columns]
        return self._tall(q if self.base is None else self.base @ q)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"expected a matrix of shape {list(self.shape)}, but got {list(Q.shape)}.")
        q = self._tall(Q.detach())
        rows, columns = q.shape[-2:]
        if self.use_trivialization:
            self.base = _signed_basis(ops.cat([q, q.new_empty(*q.shape[:-1], rows - columns).normal_()], -1))
            # Reflections with nothing below the diagonal negate, which these signs undo.
            return -ops.eye(*Q.shape[-2:], dtype=Q.dtype, device=Q.device).expand(Q.shape)
        if self.method != "householder":
            raise NotImplementedError(f"assigning to the {self.method} map needs use_trivialization=True.")
        packed, taus = ops.geqrf(q)
        signs = ops.copysign(1.0, linalg.diagonal(packed))
        linalg.diagonal(packed).copy_(ops.where(taus == 0, -signs, signs))
        return self._tall(packed)


def orthogonal(
    module: Module, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> Module:
    """Keep a weight's rows or columns orthonormal, by the map "matrix_exp", "cayley" or "householder"."""
    if not isinstance(weight := getattr(module, name, None), Tensor) or weight.ndim < 2:
        raise ValueError(f"{type(module).__name__} has no matrix named '{name}'.")
    is_square = weight.shape[-2] == weight.shape[-1]
    method = orthogonal_map or ("matrix_exp" if is_square or weight.is_complex() else "householder")
    if method == "householder" and weight.is_complex():
        raise ValueError("the householder map does not support complex tensors. Use 'matrix_exp' or 'cayley'.")
    if method not in ("matrix_exp", "cayley", "householder"):
        raise ValueError(f"orthogonal_map must be 'matrix_exp', 'cayley' or 'householder', but got {method!r}.")
    return register_parametrization(module, name, _Orthogonal(weight, method, use_trivialization), unsafe=True)


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_lengths(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Train the length of each slice of a weight along `dim` apart from its direction (Salimans and Kingma, 2016)."""

    def read_older_keys(state: dict[str, Any], prefix: str, *others: Any) -> None:
        for at, suffix in enumerate(("_g", "_v")):
            if (key := prefix + name + suffix) in state:
                state[f"{prefix}parametrizations.{name}.original{at}"] = state.pop(key)

    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(read_older_keys)
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, iteration: PowerIteration) -> None:
        super().__init__()
        self.iteration = iteration
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), iteration.first_vectors(weight), strict=True):
                self.register_buffer(name, vector)
            iteration.refine(iteration.matrix(weight), self._u, self._v, _FIRST_ITERATIONS)

    def forward(self, weight: Tensor) -> Tensor:
        iteration = self.iteration
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=iteration.eps)
        if self.training:
            iteration.refine(iteration.matrix(weight), self._u, self._v, iteration.n_power_iterations)
        return iteration.divided(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Module:
    """Divide a weight by its largest singular value (Miyato and others, 2018). `dim` is that of the outputs."""
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named '{name}'.")
    return register_parametrization(
        module, name, _SpectralNorm(weight, PowerIteration(module, n_power_iterations, eps, dim))
    )
