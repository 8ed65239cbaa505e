"""The chi-squared distribution."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame.distributions.gamma import Gamma

__all__ = ["Chi2"]


class Chi2(Gamma):
    """With `df` degrees of freedom."""

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration
