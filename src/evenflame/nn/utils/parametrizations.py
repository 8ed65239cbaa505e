"""Weight and spectral normalisation, as parametrizations."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame._ops.reductions.norms import normalize
from evenflame.nn.modules.module import Module
from evenflame.nn.utils._norms import PowerIteration, lengths, with_lengths
from evenflame.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

_FIRST_ITERATIONS = 15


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
