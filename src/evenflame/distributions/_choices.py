"""Distributions over vectors that count the draws of a categorical one."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.distributions.categorical import Categorical
from evenflame.distributions.distribution import Distribution


class Choices(Distribution):
    arg_constraints = Categorical.arg_constraints

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self._categorical.batch_shape, self.param_shape[-1:], validate_args=False)
        self._validate_args = self._categorical._validate_args

    @property
    def param_shape(self) -> Size:
        return self._categorical.param_shape

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits
