"""Kullback-Leibler divergences in closed form. The rules are in `_kl_within` and `_kl_across`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.distributions.distribution import Distribution

__all__ = ["kl_divergence", "register_kl"]


_KL_REGISTRY: dict[tuple[type, type], Callable[..., Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Any], Any]:
    """Decorate the function that gives the divergence between these two kinds, and their subclasses."""

    if not all(isinstance(kind, type) for kind in (type_p, type_q)):
        raise TypeError(f"register_kl: expected two classes, but got {type_p} and {type_q}.")

    def register(rule: Any) -> Any:
        _KL_REGISTRY[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the expectation under `p` of `p.log_prob - q.log_prob`."""
    for kinds in itertools.product(type(p).__mro__, type(q).__mro__):
        if kinds in _KL_REGISTRY:
            return _KL_REGISTRY[kinds](p, q)
    raise NotImplementedError(f"kl_divergence of {type(p).__name__} from {type(q).__name__}. Use register_kl.")
