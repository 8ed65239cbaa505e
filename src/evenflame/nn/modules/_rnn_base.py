"""What recurrent layers and their cells share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.purity import pure_method
from evenflame._core.tensor import Tensor
from evenflame._kernels.recurrent import CELLS, Weights
from evenflame.nn import init
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

_WEIGHT_NAMES = Weights("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def elman_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', but got {nonlinearity!r}.")
    return f"RNN_{nonlinearity.upper()}"


@pure_method
class Recurrent(Module):
    """What layers and cells share: sets of weights whose names end in a suffix."""

    mode: str
    input_size: int
    hidden_size: int
    bias: bool

    def _add_weights(self, suffix: str, input_size: int, proj_size: int, **options: Any) -> None:
        sums = CELLS[self.mode].gates * self.hidden_size
        bias = (sums,) if self.bias else None
        projection = (proj_size, self.hidden_size) if proj_size else None
        shapes = (sums, input_size), (sums, proj_size or self.hidden_size), bias, bias, projection
        for name, shape in zip(_WEIGHT_NAMES, shapes, strict=True):
            if shape:
                setattr(self, name + suffix, Parameter(ops.empty(shape, **options)))

    def _weight_names(self, suffix: str, projects: bool) -> list[str]:
        pairs = zip(_WEIGHT_NAMES, self._weights(suffix, projects), strict=True)
        return [name + suffix for name, weight in pairs if weight is not None]

    def _weights(self, suffix: str, projects: bool = False) -> Weights:
        present = True, True, self.bias, self.bias, projects
        pairs = zip(_WEIGHT_NAMES, present, strict=True)
        return Weights(*(getattr(self, name + suffix) if is_present else None for name, is_present in pairs))

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from within `1 / sqrt(hidden_size)` of zero."""
        bound = 1 / math.sqrt(self.hidden_size) if self.hidden_size else 0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _first_states(self, hx: Any, input: Tensor, shapes: Sequence[Sequence[int]]) -> Sequence[Tensor]:
        """`hx` as a list, or zeros for None."""
        name = type(self).__name__
        if input.shape[-1] != self.input_size:
            raise RuntimeError(f"{name}: input_size is {self.input_size}, but the input has shape {list(input.shape)}.")
        if hx is None:
            return [input.new_zeros(shape) for shape in shapes]
        states = [hx] if isinstance(hx, Tensor) else list(hx)
        found, expected = [list(state.shape) for state in states], [list(shape) for shape in shapes]
        if found != expected:
            raise RuntimeError(f"{name}: input {list(input.shape)} needs states of shapes {expected}, but got {found}.")
        return states

    def _describe(self, **defaults: Any) -> str:
        changed = [f"{name}={getattr(self, name)}" for name, usual in defaults.items() if getattr(self, name) != usual]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])
