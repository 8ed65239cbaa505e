"""The older form of `parametrizations.spectral_norm`."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module
from evenflame.nn.utils._norms import PowerIteration
from evenflame.nn.utils._recomputed import Recomputed

__all__ = [
    "SpectralNorm",
    "SpectralNormLoadStateDictPreHook",
    "SpectralNormStateDictHook",
    "remove_spectral_norm",
    "spectral_norm",
]


class SpectralNorm(PowerIteration, Recomputed):
    """The hook that `spectral_norm` adds."""

    suffixes = "_orig", "_u", "_v"

    def compute_weight(self, module: Module) -> Tensor:
        return self.divided(*self.sources(module))

    def __call__(self, module: Module, inputs: Any) -> None:
        if module.training:
            weight, u, v = self.sources(module)
            self.refine(self.matrix(weight).H, v, u, self.n_power_iterations)  # This form refines `v` first.
        super().__call__(module, inputs)

    def mark_version(self, module: Module, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        """Without this, PyTorch takes a state dict for one of an earlier layout."""
        metadata.setdefault("spectral_norm", {})[f"{self.name}.version"] = 1


class SpectralNormStateDictHook:
    """Marks a state dict with the layout of the normalised weight."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Module, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        self.fn.mark_version(module, state, prefix, metadata)


class SpectralNormLoadStateDictPreHook:
    """Is found in models that PyTorch saved whole, where it upgrades state dicts from before PyTorch 1.0.

    Here it upgrades nothing, so loading one of those reports that `weight_v` is missing.
    """

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, *arguments: Any) -> None:
        pass


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Module:
    """Replace the parameter `name` by `name_orig`, divided by its largest singular value."""
    hook, weight = SpectralNorm(module, n_power_iterations, eps, dim), getattr(module, name)
    hook.name = name
    hook.attach(module, weight, *hook.first_vectors(weight)).register_state_dict_post_hook(
        SpectralNormStateDictHook(hook)
    )
    return module


def remove_spectral_norm(module: Module, name: str = "weight") -> Module:
    """Make the weight an ordinary parameter again, with its present value."""
    SpectralNorm.detach(module, name)
    for table in (module._state_dict_hooks, module._load_state_dict_pre_hooks):
        for key, hook in list(table.items()):
            own = getattr(hook, "hook", hook)
            if isinstance(own, (SpectralNormStateDictHook, SpectralNormLoadStateDictPreHook)) and own.fn.name == name:
                del table[key]
    return module
