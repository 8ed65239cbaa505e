"""A softmax over many classes that spends little on the rare ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.container import ModuleList, Sequential
from evenflame.nn.modules.linear import Linear
from evenflame.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """The log-probability of each target, and minus their mean, for classes sorted from common to rare.

    `cutoffs` divides the classes. The head scores each class of the first part, and each later part as a whole.
    Those have their own softmax, each on `div_value` times fewer features than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or any(low >= high for low, high in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(f"cutoffs must rise from above 0 to below {n_classes}, but got {list(cutoffs)}.")
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head, self.tail = Linear(in_features, self.head_size, head_bias, device, dtype), ModuleList()
        divisor = 1.0
        for low, high in itertools.pairwise(self.cutoffs):
            divisor *= div_value
            widths = itertools.pairwise([in_features, int(in_features // divisor), high - low])
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in widths)))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> ASMoutput:
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(f"input {list(input_.shape)} needs one target a row, but got {list(target_.shape)}.")
        x, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1, 1)
        ops._assert_async((target >= 0) & (target < self.n_classes), f"targets must be from 0 to {self.n_classes - 1}.")
        in_head, within = target, x.new_zeros(target.shape)
        for cluster, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            belongs = (target >= low) & (target < high)
            if len(rows := belongs.nonzero()[:, 0]):
                in_head = in_head.masked_fill(belongs, self.shortlist_size + cluster)
                chosen = self.tail[cluster](x[rows]).log_softmax(1).gather(1, target[rows] - low)
                within = within.index_copy(0, rows, chosen)
        output = (self.head(x).log_softmax(1).gather(1, in_head) + within).view(target_.shape)
        return ASMoutput(output, -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """Return the log-probability of every class."""
        common, *clusters = self.head(input).log_softmax(1).split([self.shortlist_size, *[1] * self.n_clusters], 1)
        rare = (part(input).log_softmax(1) + cluster for part, cluster in zip(self.tail, clusters, strict=True))
        return ops.cat([common, *rare], 1)

    def predict(self, input: Tensor) -> Tensor:
        """Return the likeliest class of each sample."""
        return self.log_prob(input).argmax(1)
