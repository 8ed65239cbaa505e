"""The arithmetic of weight and spectral normalisation, which each have two interfaces."""

from __future__ import annotations

from evenflame._core.grad_mode import no_grad
from evenflame._core.tensor import Tensor
from evenflame._ops.reductions.norms import normalize
from evenflame.nn.modules.conv import _ConvTransposeNd
from evenflame.nn.modules.module import Module


def lengths(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 is like None and means the whole."""
    if dim is None or dim == -1:
        return weight.norm()
    others = [other for other in range(weight.ndim) if other != range(weight.ndim)[dim]]
    return weight.norm(2, others, keepdim=True) if others else weight.abs()


def with_lengths(wanted: Tensor, direction: Tensor, dim: int | None) -> Tensor:
    return direction * (wanted / lengths(direction, dim))


class PowerIteration:
    """Estimates a weight's largest singular value, from vectors `u` and `v` that persist between calls."""

    def __init__(self, module: Module, n_power_iterations: int, eps: float, dim: int | None) -> None:
        if n_power_iterations <= 0:
            raise ValueError(f"spectral_norm: n_power_iterations must be positive, but got {n_power_iterations}.")
        self.n_power_iterations, self.eps = n_power_iterations, eps
        self.dim = int(isinstance(module, _ConvTransposeNd)) if dim is None else dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def first_vectors(self, weight: Tensor) -> list[Tensor]:
        return [normalize(weight.new_empty(size).normal_(), dim=0, eps=self.eps) for size in self.matrix(weight).shape]

    @no_grad()
    def refine(self, matrix: Tensor, u: Tensor, v: Tensor, times: int) -> None:
        for _ in range(times):
            u.copy_(normalize(matrix @ v, dim=0, eps=self.eps))
            v.copy_(normalize(u @ matrix.conj(), dim=0, eps=self.eps))

    def divided(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        # Copies, since another forward pass may refine the vectors before this one's backward pass.
        return weight / (u.conj().clone() @ (self.matrix(weight) @ v.clone()))
