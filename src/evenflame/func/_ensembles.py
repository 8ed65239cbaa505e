"""Many like modules as one, for `vmap`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.pytree import tree_map
from evenflame._core.tensor import Tensor


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the parameters and the buffers of like modules, each stacked into a new leaf, for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected one or more modules of the same class and mode.")

    def stacked(*tensors: Tensor) -> Tensor:
        return ops.stack(tensors).detach().requires_grad_(tensors[0].requires_grad)

    parameters = tree_map(stacked, *(dict(model.named_parameters()) for model in models))
    return parameters, tree_map(stacked, *(dict(model.named_buffers()) for model in models))
