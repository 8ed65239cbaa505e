"""A model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Return the parameters' elements end to end."""
    return ops.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make the parameters views of consecutive parts of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a tensor, but got {type(vec).__name__}.")
    start = 0
    for parameter in parameters:
        parameter.data = vec.narrow(0, start, parameter.numel()).view_as(parameter)
        start += parameter.numel()
