"""Losses over classes, which are dimension 1 of the input, or dimension 0 of a single sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call, Gradients
from evenflame._core.native import remembered
from evenflame._core.operators import ops, overridable
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import cross_entropy as kernels
from evenflame._ops.gathering import Gather
from evenflame._ops.losses.base import WEIGHTED, chosen_reduction, reduced
from evenflame._ops.normalization.softmax import SoftmaxGradient
from evenflame._ops.products.matrices import linear
from evenflame._ops.reductions.base import axes_apart_from, check_floating, widened


@record
class Targets(Primitive):
    """From labels and class weights to each label's checked class and its weight, with a dimension 1 of size 1."""

    caller: str
    classes: int
    ignore_index: int
    dtype: dtypes.dtype
    differentiable = False
    can_fail = True

    def infer(self, target: TensorType, weight: TensorType | None) -> tuple[TensorType, TensorType]:
        if target.dtype not in (dtypes.int64, dtypes.uint8):
            raise RuntimeError(f"{self.caller}: class indices must be int64, but got {target.dtype}.")
        shape = (*(target.shape[:1] or (1,)), 1, *target.shape[1:])
        return target.new(shape, dtypes.int64), target.new(shape, self.dtype)

    def lower(self, plan: Plan, target: Buffer, weight: Buffer | None, out: tuple[Buffer, Buffer]) -> None:
        def error(label: int) -> Exception:
            return IndexError(f"{self.caller}: Target {label} is out of bounds for {self.classes} classes.")

        kernels.read_targets(plan, target, weight, out, self.classes, self.ignore_index, error)

    def independent_dims(self, target: TensorType, weight: TensorType | None) -> list[Axis]:
        return [Axis((dim, None), (dim + (dim > 0),) * 2) for dim in range(target.ndim)]

    def batching_rule(
        self, size: int, mapped: Sequence[bool], target: TensorType, weight: TensorType | None
    ) -> Callable[..., Any] | None:
        if target.ndim or mapped[1]:
            return None
        return lambda targets, weight: tuple(x.unsqueeze(1) for x in self(targets, weight))


@record
class CrossEntropy(Primitive):
    """From scores and the results of `Targets` to the weighted losses, and two statistics for the gradient."""

    saved_operands = (0, 1, 2)
    saved_outputs = (1, 2)

    def infer(self, x: TensorType, positions: TensorType, weights: TensorType) -> tuple[TensorType, ...]:
        return (x.with_size(1, 1).changed(dtypes.at_least_float32(x.dtype)),) * 3

    def lower(self, plan: Plan, x: Buffer, positions: Buffer, weights: Buffer, out: tuple[Buffer, ...]) -> None:
        chosen = plan.temporary(x.element, positions.shape)
        Gather("cross_entropy", 1).lower(plan, x, positions, out=chosen)
        kernels.cross_entropy(plan, x, chosen, weights, out)

    def vjp(self, call: Call, grad: Tensor, *_: None) -> Gradients:
        x, positions, weights = call.operands
        return CrossEntropyGradient()(x, grad, positions, weights, *call.outputs[1:]), None, None

    def jvp(self, call: Call, tangent: Tensor | None, *others: Tensor | None) -> Any:
        if tangent is None:
            return None, None, None
        losses = call.outputs[0]
        slopes, *_ = self.vjp(call, ops.ones(losses.shape, dtype=losses.dtype, device=losses.device))
        assert slopes is not None
        return (widened(tangent) * slopes).sum(1, keepdim=True), None, None

    def independent_dims(self, x: TensorType, *others: TensorType) -> list[Axis]:
        return axes_apart_from([1], x.ndim, operands=3, outputs=3)


@record
class CrossEntropyGradient(Primitive):
    """`(softmax(x) - one_hot(positions)) * grad * weights`."""

    saved_operands = (0, 1, 2, 3)

    def infer(self, x: TensorType, *per_line: TensorType) -> TensorType:
        return x.new()

    def lower(self, plan: Plan, x: Buffer, *per_line: Buffer, out: Buffer) -> None:
        kernels.cross_entropy_gradient(plan, x, per_line, out)

    def vjp(self, call: Call, outer: Tensor) -> Gradients:
        x, grad, positions, weights = call.operands[:4]
        probabilities, outer = widened(x).softmax(1), widened(outer)
        of_x = WEIGHTED(SoftmaxGradient(1, logarithm=False)(outer, probabilities) * grad, weights)
        of_grad = WEIGHTED((outer * probabilities).sum(1, keepdim=True) - outer.gather(1, positions), weights)
        return of_x, of_grad, None, None, None, None

    def independent_dims(self, x: TensorType, *per_line: TensorType) -> list[Axis]:
        return axes_apart_from([1], x.ndim, operands=6)


def batch_of_scores(name: str, input: Tensor, weight: Tensor | None) -> Tensor:
    """Check scores and class weights, and lend a single sample a batch dimension."""
    check_floating(name, input, NotImplementedError)
    if not input.ndim:
        raise ValueError(f"{name}: the input needs a dimension of classes, but has no dimensions.")
    x = input if input.ndim > 1 else input.unsqueeze(0)
    if weight is not None and weight.shape != x.shape[1:2]:
        raise RuntimeError(f"{name}: weight must have shape [{x.shape[1]}], but has {list(weight.shape)}.")
    return x


@remembered
def _target_reader(name: str, input: TensorType, target: TensorType, ignore_index: int) -> Targets:
    expected = (input.shape[0], *input.shape[2:]) if input.ndim > 1 else ()
    if target.shape != expected and (expected or target.shape != (1,)):
        batch_differs = target.ndim == len(expected) and target.shape[0] != expected[0]
        raise (ValueError if batch_differs or not expected else RuntimeError)(
            f"{name}: input {list(input.shape)} needs a target of shape {list(expected)}, but got {list(target.shape)}."
        )
    return Targets(name, input.shape[input.ndim > 1], ignore_index, dtypes.at_least_float32(input.dtype))


def _targets(name: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> Any:
    read = _target_reader(name, input._type, target._type, ignore_index)
    if weight is not None and weight._may_be_differentiated():
        raise RuntimeError(f"{name}: with class indices the loss is not differentiable in weight. Detach it.")
    return read(target, weight)


def _reduced(name: str, losses: Tensor, reduction: str, input: Tensor, weights: Tensor | None) -> Tensor:
    """`losses` still has a batch and a class dimension."""
    if reduction == "none":
        losses = losses.squeeze(1 if input.ndim > 1 else (0, 1))
    return reduced(name, losses, reduction, input, weights=weights)


def _class_total(values: Tensor, weight: Tensor | None) -> Tensor:
    return (values if weight is None else values * weight.view(-1, *[1] * (values.ndim - 2))).sum(1, keepdim=True)


@overridable
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `-weight[target] * input[target]` for log-probabilities. A mean divides by the weights' sum.

    Args:
        weight: a factor for each class.
        ignore_index: a target that adds nothing, and that a mean does not count.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.

    Shape:
        Log-probabilities of `(N, C, *)`, and int64 classes of `(N, *)`.

    Example:
        >>> F.nll_loss(ef.tensor([[-0.1, -2.3]]), ef.tensor([1]))
        tensor(2.3000)
    """
    x = batch_of_scores("nll_loss", input, weight)
    positions, weights = _targets("nll_loss", input, target, weight, ignore_index)
    losses = WEIGHTED(-Gather("nll_loss", 1)(x, positions), weights)
    return _reduced("nll_loss", losses, chosen_reduction(reduction, size_average, reduce), input, weights)


@overridable
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return `nll_loss(log_softmax(input), target)`. A target of the input's shape holds probabilities.

    Args:
        weight: a factor for each class.
        ignore_index: a target that adds nothing, and that a mean does not count.
        reduction: "mean" or "sum" of the losses, or "none" to return them all.
        label_smoothing: the share of the target that is spread evenly over all classes.

    Shape:
        Logits of `(N, C, *)`, and a target of int64 classes `(N, *)` or of probabilities `(N, C, *)`.

    Example:
        >>> F.cross_entropy(ef.tensor([[2.0, 0.0, 0.0]]), ef.tensor([0]))
        tensor(0.2395)
    """
    name, reduction = "cross_entropy", chosen_reduction(reduction, size_average, reduce)
    x = batch_of_scores(name, input, weight)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{name}: label_smoothing must be between 0 and 1, but got {label_smoothing}.")
    share = label_smoothing / max(x.shape[1], 1)

    if target.shape == input.shape and (target.is_floating_point() or input.shape != (1,)):
        check_floating(f"{name} with probabilities as the target", target)
        if ignore_index >= 0:
            raise RuntimeError(f"{name}: ignore_index={ignore_index} needs class indices, but got probabilities.")
        wanted = widened(target) * (1 - label_smoothing) + share if label_smoothing else target
        return _reduced(name, -_class_total(widened(x).log_softmax(1) * wanted, weight), reduction, input, None)

    positions, weights = _targets(name, input, target, weight, ignore_index)
    losses = CrossEntropy()(x, positions, weights)[0]
    if label_smoothing:
        spread = _class_total(widened(x).log_softmax(1), weight)
        losses = (
            losses * (1 - label_smoothing) - ops.where(target.view(spread.shape) != ignore_index, spread, 0) * share
        )
    return _reduced(name, losses, reduction, input, weights)


@overridable
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: None = None,
) -> Tensor:
    """Return `cross_entropy` of a linear layer whose weight is `(classes, *, in_features)`."""
    if options is not None:
        raise NotImplementedError("linear_cross_entropy: chunked evaluation is not implemented. Leave options unset.")
    if input.ndim not in (1, 2) or linear_weight.ndim < 2:
        raise RuntimeError(f"linear_cross_entropy: weight {linear_weight._type} does not suit input {input._type}.")
    scores = linear(input, linear_weight.flatten(0, -2), None if linear_bias is None else linear_bias.flatten())
    scores, ignored = scores.unflatten(-1, linear_weight.shape[:-1]), -100 if ignore_index is None else ignore_index
    return cross_entropy(scores, target, weight, None, ignored, None, reduction, label_smoothing)
