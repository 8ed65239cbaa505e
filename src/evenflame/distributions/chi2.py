"""The chi-squared distribution."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.distributions import constraints
from evenflame.distributions.gamma import Gamma

__all__ = ["Chi2"]


class Chi2(Gamma):
    """With `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration

    def _expanded(self, name: str, value: Any, batch_shape: Size) -> Any:
        return value.expand(batch_shape) if name in Gamma.arg_constraints else value
