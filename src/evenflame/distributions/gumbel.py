"""The Gumbel distribution."""

from __future__ import annotations

import math

from evenflame._core.tensor import Tensor
from evenflame.distributions._families import EULER, LocationScale

__all__ = ["Gumbel"]


class Gumbel(LocationScale):
    """The limit of the largest of many samples, with mode `loc`."""

    @property
    def mean(self) -> Tensor:
        return self.loc + EULER * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + EULER)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _standard_icdf(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()
