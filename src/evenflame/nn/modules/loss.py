"""Losses as modules. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame._ops.losses.base import chosen_reduction
from evenflame._ops.losses.ctc import Lengths
from evenflame.nn import functional as F
from evenflame.nn.modules.linear import Linear
from evenflame.nn.modules.module import Module

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LinearCrossEntropyLoss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]


class _Loss(Module):
    def __init__(self, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = chosen_reduction(reduction, size_average, reduce)


class _WeightedLoss(_Loss):
    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)


class L1Loss(_Loss):
    """`abs(input - target)`.

    Args:
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        An input and a target of one shape.

    Example:
        >>> nn.L1Loss()(ef.tensor([1.0, 4.0]), ef.tensor([1.5, 1.0]))
        tensor(1.7500)
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(input, target, reduction=self.reduction)


class MSELoss(_Loss):
    """`(input - target) ** 2`.

    Args:
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        An input and a target of one shape.

    Example:
        >>> nn.MSELoss()(ef.tensor([1.0, 4.0]), ef.tensor([1.5, 1.0]))
        tensor(4.6250)
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(input, target, reduction=self.reduction)


class SmoothL1Loss(_Loss):
    """`HuberLoss` with `delta=beta`, over `beta`.

    Args:
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.
        beta: the error at which the loss becomes linear.

    Shape:
        An input and a target of one shape.

    Example:
        >>> nn.SmoothL1Loss()(ef.tensor([1.0, 4.0]), ef.tensor([1.5, 1.0]))
        tensor(1.3125)
    """

    def __init__(
        self, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean", beta: float = 1.0
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.beta = beta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.smooth_l1_loss(input, target, beta=self.beta, reduction=self.reduction)


class HuberLoss(_Loss):
    """Half the squared error up to `delta`, continued as a straight line.

    Args:
        reduction: "mean" or "sum" of the losses, or "none" to return them all.
        delta: the error at which the loss becomes linear.

    Shape:
        An input and a target of one shape.

    Example:
        >>> nn.HuberLoss()(ef.tensor([1.0, 4.0]), ef.tensor([1.5, 1.0]))
        tensor(1.3125)
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.huber_loss(input, target, delta=self.delta, reduction=self.reduction)


class NLLLoss(_WeightedLoss):
    """`-weight[target] * input[target]`, for log-probabilities (N, C, *) and class indices (N, *).

    Args:
        weight: a factor for each class.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        ignore_index: a target that adds nothing, and that a mean does not count.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Example:
        >>> nn.NLLLoss()(ef.tensor([[-0.1, -2.3]]), ef.tensor([1]))
        tensor(2.3000)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index = ignore_index

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.nll_loss(input, target, weight=self.weight, ignore_index=self.ignore_index, reduction=self.reduction)


class CrossEntropyLoss(_WeightedLoss):
    """`NLLLoss` of `log_softmax(input)`. A target of the input's shape holds probabilities.

    Args:
        weight: a factor for each class.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        ignore_index: a target that adds nothing, and that a mean does not count.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.
        label_smoothing: the share of the target that is spread evenly over all classes.

    Shape:
        Logits of `(N, C, *)`, and a target of int64 classes `(N, *)` or of probabilities `(N, C, *)`.

    Example:
        >>> nn.CrossEntropyLoss()(ef.tensor([[2.0, 0.0, 0.0]]), ef.tensor([0]))
        tensor(0.2395)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            reduction=self.reduction,
        )


class LinearCrossEntropyLoss(_WeightedLoss):
    """`CrossEntropyLoss` of the scores from its own layer `linear`, shaped `(N, num_classes, *out_features)`.

    Args:
        in_features: the size of the input's last dimension.
        num_classes: the number of classes.
        out_features: further dimensions, with a target for each position in them.
        bias: whether the layer has a bias. The other arguments are those of `CrossEntropyLoss`.

    Example:
        >>> nn.LinearCrossEntropyLoss(16, num_classes=10, reduction="none")(ef.randn(2, 16), ef.tensor([3, 7])).shape
        torch.Size([2])
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: None = None,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.num_classes, self.out_features, self.options = num_classes, out_features, options
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.linear = Linear(in_features, num_classes * math.prod(out_features), bias, device, dtype)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, (self.num_classes, *self.out_features)),
            target,
            linear_bias=self.linear.bias,
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )


class BCELoss(_WeightedLoss):
    """`-target * log(input) - (1 - target) * log(1 - input)`.

    Args:
        weight: a factor for each element, which broadcasts.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Probabilities and targets in [0, 1], of one shape.

    Example:
        >>> nn.BCELoss()(ef.tensor([0.9, 0.2]), ef.tensor([1.0, 0.0]))
        tensor(0.1643)
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy(input, target, weight=self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """`BCELoss` of `sigmoid(input)`, without overflow.

    Args:
        weight: a factor for each element, which broadcasts.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.
        pos_weight: a factor for the positive term, usually one for each class.

    Shape:
        Logits and targets in [0, 1], of one shape.

    Example:
        >>> nn.BCEWithLogitsLoss()(ef.tensor([2.0, -1.0]), ef.tensor([1.0, 0.0]))
        tensor(0.2201)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            input, target, weight=self.weight, pos_weight=self.pos_weight, reduction=self.reduction
        )


class KLDivLoss(_Loss):
    """`target * (log(target) - input)`. The reduction "batchmean" gives the divergence of one sample.

    Args:
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "batchmean", "sum", "mean" or "none".
        log_target: whether the target is log-probabilities too.

    Shape:
        Log-probabilities and target probabilities, of one shape.

    Example:
        >>> nn.KLDivLoss(reduction="batchmean")(ef.tensor([[0.5, 0.5]]).log(), ef.tensor([[0.9, 0.1]]))
        tensor(0.3681)
    """

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        log_target: bool = False,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_target = log_target

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.kl_div(input, target, log_target=self.log_target, reduction=self.reduction)


class PoissonNLLLoss(_Loss):
    """`rate - target * log(rate)`.

    Args:
        log_input: whether the input is the logarithm of the rate.
        full: add Stirling's approximation of `log(target!)`.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        eps: added to a rate before its logarithm is taken.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        An input and a target of one shape.

    Example:
        >>> nn.PoissonNLLLoss()(ef.tensor([1.0]), ef.tensor([2.0]))
        tensor(0.7183)
    """

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: bool | None = None,
        eps: float = 1e-8,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_input, self.full, self.eps = log_input, full, eps

    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        return F.poisson_nll_loss(
            log_input, target, log_input=self.log_input, full=self.full, eps=self.eps, reduction=self.reduction
        )


class GaussianNLLLoss(_Loss):
    """`(log(var) + (input - target) ** 2 / var) / 2`.

    Args:
        full: add the constant `log(2 * pi) / 2`.
        eps: the least value that a variance counts as.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Means and targets of one shape, and variances that may lack the last dimension.

    Example:
        >>> nn.GaussianNLLLoss()(ef.tensor([0.0]), ef.tensor([2.0]), var=ef.tensor([1.0]))
        tensor(2.)
    """

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.full, self.eps = full, eps

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        return F.gaussian_nll_loss(input, target, var, full=self.full, eps=self.eps, reduction=self.reduction)


class SoftMarginLoss(_Loss):
    """`log(1 + exp(-target * input))`.

    Args:
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Scores and targets of 1 or -1, of one shape.

    Example:
        >>> nn.SoftMarginLoss()(ef.tensor([2.0, -1.0]), ef.tensor([1.0, -1.0]))
        tensor(0.2201)
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.soft_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(_WeightedLoss):
    """The mean over classes of `BCEWithLogitsLoss`.

    Args:
        weight: a factor for each class.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Logits and targets of 0 or 1, both of `(N, C)`.

    Example:
        >>> nn.MultiLabelSoftMarginLoss()(ef.tensor([[2.0, -1.0]]), ef.tensor([[1.0, 0.0]]))
        tensor(0.2201)
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.multilabel_soft_margin_loss(input, target, weight=self.weight, reduction=self.reduction)


class MultiMarginLoss(_WeightedLoss):
    """The mean over classes of `max(0, margin - input[target] + input) ** p`, the target's own term being 0.

    Args:
        p: the power, 1 or 2.
        margin: the gap at which the loss becomes 0.
        weight: a factor for each class.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Scores of `(N, C)`, and int64 classes of `(N,)`.

    Example:
        >>> nn.MultiMarginLoss()(ef.tensor([[0.5, 0.0, 1.0]]), ef.tensor([2]))
        tensor(0.1667)
    """

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.p, self.margin = p, margin

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.multi_margin_loss(
            input, target, p=self.p, margin=self.margin, weight=self.weight, reduction=self.reduction
        )


class MultiLabelMarginLoss(_Loss):
    """`MultiMarginLoss` for each label that a sample lists before its first -1.

    Args:
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Scores and int64 labels, both of `(N, C)`.

    Example:
        >>> nn.MultiLabelMarginLoss()(ef.tensor([[0.5, 0.0, 1.0]]), ef.tensor([[2, -1, 0]]))
        tensor(0.1667)
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.multilabel_margin_loss(input, target, reduction=self.reduction)


class HingeEmbeddingLoss(_Loss):
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1.

    Args:
        margin: the gap at which the loss becomes 0.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        An input and a target of one shape.

    Example:
        >>> nn.HingeEmbeddingLoss()(ef.tensor([0.5, 0.25]), ef.tensor([1, -1]))
        tensor(0.6250)
    """

    def __init__(
        self, margin: float = 1.0, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin = margin

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.hinge_embedding_loss(input, target, margin=self.margin, reduction=self.reduction)


class MarginRankingLoss(_Loss):
    """`max(0, margin - target * (input1 - input2))`.

    Args:
        margin: the gap at which the loss becomes 0.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Two inputs and a target of 1 or -1, all of `(N,)`.

    Example:
        >>> nn.MarginRankingLoss(margin=1.0)(ef.tensor([2.0]), ef.tensor([1.5]), ef.tensor([1]))
        tensor(0.5000)
    """

    def __init__(
        self, margin: float = 0.0, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin = margin

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return F.margin_ranking_loss(input1, input2, target, margin=self.margin, reduction=self.reduction)


class CosineEmbeddingLoss(_Loss):
    """`1 - cosine` where the target is 1, and `max(0, cosine - margin)` where it is -1.

    Args:
        margin: the cosine below which an unlike pair costs nothing.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Two inputs of `(N, D)`, and a target of `(N,)`.

    Example:
        >>> nn.CosineEmbeddingLoss()(ef.tensor([[3.0, 4.0]]), ef.tensor([[1.0, 0.0]]), ef.tensor([1]))
        tensor(0.4000)
    """

    def __init__(
        self, margin: float = 0.0, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin = margin

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return F.cosine_embedding_loss(input1, input2, target, margin=self.margin, reduction=self.reduction)


class TripletMarginLoss(_Loss):
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, with distances of order `p`.

    Args:
        margin: the gap at which the loss becomes 0.
        p: the order of the distance.
        eps: added to each difference, so that the gradient is finite at zero.
        swap: use the negative's distance from the positive, where that is less.
        size_average: deprecated, as `reduce` is. Use `reduction`.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        An anchor, a positive and a negative, each of `(N, D)`.

    Example:
        >>> anchor, positive, negative = ef.zeros(1, 2), ef.tensor([[3.0, 4.0]]), ef.tensor([[0.0, 2.0]])
        >>> nn.TripletMarginLoss()(anchor, positive, negative)
        tensor(4.0000)
    """

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin, self.p, self.eps, self.swap = margin, p, eps, swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.triplet_margin_loss(
            anchor,
            positive,
            negative,
            margin=self.margin,
            p=self.p,
            eps=self.eps,
            swap=self.swap,
            reduction=self.reduction,
        )


class TripletMarginWithDistanceLoss(_Loss):
    """`TripletMarginLoss` with any distance.

    Args:
        distance_function: takes two tensors. By default, `PairwiseDistance`.
        margin: the gap at which the loss becomes 0.
        swap: use the negative's distance from the positive, where that is less.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        An anchor, a positive and a negative, each of `(N, D)`.

    Example:
        >>> anchor, positive, negative = ef.zeros(1, 2), ef.tensor([[3.0, 4.0]]), ef.tensor([[0.0, 2.0]])
        >>> nn.TripletMarginWithDistanceLoss()(anchor, positive, negative)
        tensor(4.0000)
    """

    def __init__(
        self,
        *,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        self.distance_function, self.margin, self.swap = distance_function, margin, swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.triplet_margin_with_distance_loss(
            anchor,
            positive,
            negative,
            distance_function=self.distance_function,
            margin=self.margin,
            swap=self.swap,
            reduction=self.reduction,
        )


class CTCLoss(_Loss):
    """Minus the log-probability of all alignments of each target to (T, N, C) log-probabilities.

    Args:
        blank: the class that means no label.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.
        zero_infinity: count a target that cannot be aligned as 0, and not as infinity.

    Shape:
        Log-probabilities of `(T, N, C)`, targets of `(N, S)` or joined into a vector, and N lengths of each.

    Example:
        >>> log_probs = ef.zeros(4, 1, 3).log_softmax(2)
        >>> nn.CTCLoss()(log_probs, ef.tensor([[1, 2]]), input_lengths=[4], target_lengths=[2])
        tensor(0.8432)
    """

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.blank, self.zero_infinity = blank, zero_infinity

    def forward(self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths) -> Tensor:
        return F.ctc_loss(
            log_probs,
            targets,
            input_lengths,
            target_lengths,
            blank=self.blank,
            zero_infinity=self.zero_infinity,
            reduction=self.reduction,
        )
