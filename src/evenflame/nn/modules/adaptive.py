"""A softmax over many classes that spends less on the rare ones (Grave and others, 2017)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import scalar_math
from evenflame.nn.modules.container import ModuleList, Sequential
from evenflame.nn.modules.linear import Linear
from evenflame.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes, commonest first, are split at `cutoffs`. Each later cluster sees `div_value` times fewer features.

    Args:
        in_features: the size of the input's last dimension.
        n_classes: the number of classes.
        cutoffs: rising class numbers, at each of which a cluster starts.
        div_value: the factor by which each cluster's projection shrinks.
        head_bias: whether the first layer has a bias.

    Shape:
        From features `(N, in_features)` and classes `(N,)`, to each target's log-probability and the mean loss.

    Example:
        >>> layer = nn.AdaptiveLogSoftmaxWithLoss(16, n_classes=100, cutoffs=[10, 50])
        >>> output, loss = layer(ef.randn(4, 16), ef.tensor([1, 20, 99, 3]))
        >>> output.shape
        torch.Size([4])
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
            raise ValueError(f"cutoffs must rise from above 0 to below n_classes={n_classes}, but got {list(cutoffs)}.")
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(itertools.pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // scalar_math.pow(div_value, depth)), high - low
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in itertools.pairwise(sizes))))

    def reset_parameters(self) -> None:
        for layer in (self.head, *itertools.chain(*self.tail)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """Return the log-probability of each target, and minus their mean."""
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(f"expected input (N, F) and target (N), but got {input_._type} and {target_._type}.")
        input, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(f"targets must be in [0, {self.n_classes}), but span {target.min()} to {target.max()}.")
        output, in_head = input.new_zeros(len(target)), target.clone()
        for cluster, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            if len(rows := ((target >= low) & (target < high)).nonzero()[:, 0]):
                in_head[rows] = self.shortlist_size + cluster
                output[rows] = _log_probability(self.tail[cluster](input[rows]), target[rows] - low)
        output = output + _log_probability(self.head(input), in_head)
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """Return the log-probability of every class."""
        common, *clusters = self.head(input).log_softmax(-1).split([self.shortlist_size] + [1] * self.n_clusters, -1)
        rare = (tail(input).log_softmax(-1) + cluster for tail, cluster in zip(self.tail, clusters, strict=True))
        return ops.cat([common, *rare], -1)

    def predict(self, input: Tensor) -> Tensor:
        """Return the likeliest class."""
        return self.log_prob(input).argmax(-1)


def _log_probability(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.log_softmax(1).gather(1, classes[:, None])[:, 0]
