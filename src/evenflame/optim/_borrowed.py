"""The steps of the commonest optimizers as functions, for optimizers that keep their own state and borrow a rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.optim._stepwise import Stepwise

_HINTS = ("foreach", "fused", "capturable", "has_complex", "has_sparse_grad")


def step_once(
    kind: type[Stepwise], params: Sequence[Tensor], grads: Sequence[Tensor], settings: dict[str, Any], **states: Any
) -> None:
    """Update `params` and their `states` in place. A state that is None is made, and put in its list."""
    for name in ("differentiable", "grad_scale", "found_inf"):
        if (value := settings.pop(name, None)) is not None and value is not False:
            raise NotImplementedError(f"{kind.__name__.lower()}: {name} is not supported. Use the class.")
    if not params:
        return
    aliases = [x.detach() for x in params]  # Their gradients are `grads`, whatever the parameters' own are.
    optimizer = kind(aliases, **{name: x for name, x in settings.items() if name not in _HINTS})
    for at, (alias, grad) in enumerate(zip(aliases, grads, strict=True)):
        alias.grad = grad
        optimizer.state[alias].update({name: own[at] for name, own in states.items() if own[at] is not None})
    optimizer._step_groups()
    for name, own in states.items():
        for at, alias in enumerate(aliases):
            if own[at] is None:
                own[at] = optimizer.state[alias].get(name)
