"""Batch and group normalisation of a sharded batch, in the kernel's own stages. Only statistics travel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, TensorType
from evenflame._kernels import channel_norm as kernels
from evenflame._ops.normalization.base import statistic_type
from evenflame._ops.normalization.channels import ChannelNorm, ChannelNormGradients
from evenflame.distributed.tensor._dtensor import DTensor, relocate


@functools.cache
def _shared(kind: type[Primitive], *fields: Any) -> Primitive:
    """Plans are found sooner for the very same primitive than for an equal one."""
    return kind(*fields)


def batch_norm(primitive: ChannelNorm, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Any:
    result, *statistics = _shared(_NormFromMoments, None, primitive.eps)(x, weight, bias, _shared(_ImageMoments)(x))
    return result, *_like_the_weight(statistics, weight)


def batch_norm_of_cut_channels(primitive: ChannelNorm, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """With a plain weight. The running statistics will need the others' statistics, which come in one message."""
    result, *statistics = _shared(_NormOfOwnChannels, None, primitive.eps)(x, weight, bias)
    return result, *(row.clone() for row in relocate(ops.stack(statistics), CPU))


def _like_the_weight(results: Sequence[Any], weight: Tensor | None) -> Sequence[Tensor]:
    """Whole results as plain tensors if the weight is one. What they go on to update is then plain too, and quicker."""
    if weight is None or isinstance(weight, DTensor):
        return results
    return [x._local if all(cut.is_replicate() for cut in x.placements) else x for x in results]


def norm_gradients(primitive: ChannelNormGradients, *operands: Any) -> Any:
    (grad, x, weight, mean, scale), groups = operands, primitive.groups
    sums = _shared(_ImageSums, groups)(grad, x, mean)
    if groups is None:
        of_x, *others = _shared(_GradientsFromSums, None, primitive.eps)(*operands, sums)
        return of_x, *_like_the_weight(others, weight)
    moments, totals = sums.unbind(1)
    of_weight = (moments.unflatten(1, (groups, -1)) * scale.unsqueeze(2)).flatten(1).sum(0)
    return _GroupInputGradient(groups, primitive.eps)(*operands)[0], of_weight, totals.sum(0)


def _pair_type(x: TensorType) -> TensorType:
    return statistic_type(x, (x.shape[0], 2, x.shape[1]))


def _halves(pair: Buffer) -> tuple[Buffer, Buffer]:
    first, second = (pair.strided(pair.shape[::2], pair.strides[::2], at * pair.strides[1]) for at in range(2))
    return first, second


@record
class _ImageMoments(Primitive):
    """The mean and variance of each channel of each image."""

    def infer(self, x: TensorType) -> TensorType:
        return _pair_type(x)

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        kernels.image_moments(plan, x, _halves(out))

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return [Axis((0,), (0,)), Axis((1,), (2,))]


@record
class _NormFromMoments(ChannelNorm):
    """Batch normalisation of some images, given the moments of all as a last operand."""

    def infer(self, *operands: Any) -> tuple[TensorType, ...]:
        return super().infer(*operands[:-1])

    def lower(self, plan: Plan, *operands: Any, out: Any) -> None:  # type: ignore[override]
        x, weight, bias, moments = operands
        kernels.channel_norm(plan, x, weight, bias, self.eps, out[0], out[1:], None, _halves(moments))

    def independent_dims(self, *operands: Any) -> list[Axis]:
        return [Axis((0, None, None, None), (0, None, None, None)), Axis((1, 0, 0, 2), (1, 0, 0, 0))]


@record
class _NormOfOwnChannels(ChannelNorm):
    """The same call under a class of its own, which is not staged again."""


@record
class _ImageSums(Primitive):
    """From the gradient, the input and the mean to the two sums of each channel of each image."""

    groups: int | None

    def infer(self, grad: TensorType, x: TensorType, mean: TensorType) -> TensorType:
        return _pair_type(x)

    def lower(self, plan: Plan, grad: Buffer, x: Buffer, mean: Buffer, out: Buffer) -> None:
        kernels.image_sums(plan, grad, x, mean, _halves(out), self.groups)

    def independent_dims(self, *operands: Any) -> list[Axis]:
        return [Axis((0, 0, 0), (0,))] if self.groups else [Axis((0, 0, None), (0,)), Axis((1, 1, 0), (2,))]


@record
class _GradientsFromSums(ChannelNormGradients):
    """The gradients for some images and for the parameters, given the sums of all images as a last operand."""

    def lower(self, plan: Plan, *operands: Any, out: Any) -> None:  # type: ignore[override]
        grad, x, weight, mean, scale, sums = operands
        kernels.channel_norm_gradients(plan, grad, x, (mean, scale), weight, out, None, _halves(sums))

    def independent_dims(self, *operands: Any) -> list[Axis]:
        return [Axis((0, 0, None, None, None, None), (0, None, None)), Axis((1, 1, 0, 0, 0, 2), (1, 0, 0))]


@record
class _GroupInputGradient(ChannelNormGradients):
    """Only the first result means anything, once the batch is cut."""

    def independent_dims(self, *operands: Any) -> list[Axis]:
        return [Axis((0, 0, None, 0, 0), (0, None, None))]
