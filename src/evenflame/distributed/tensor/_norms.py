"""Batch and group normalisation of a sharded batch, in the kernel's own stages. Only statistics travel."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import channel_norm as kernels
from evenflame._ops.normalization.base import statistic_type
from evenflame._ops.normalization.channels import ChannelNorm, ChannelNormGradients


@functools.cache
def _shared(kind: type[Primitive], *fields: Any) -> Primitive:
    """Plans are found sooner for the very same primitive than for an equal one."""
    return kind(*fields)


def batch_norm(primitive: ChannelNorm, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Any:
    return _shared(_NormFromMoments, None, primitive.eps)(x, weight, bias, _shared(_ImageMoments)(x))


def norm_gradients(primitive: ChannelNormGradients, *operands: Any) -> Any:
    (grad, x, _, mean, scale), groups = operands, primitive.groups
    sums = _shared(_ImageSums, groups)(grad, x, mean)
    if groups is None:
        return _shared(_GradientsFromSums, None, primitive.eps)(*operands, sums)
    moments, totals = sums.unbind(1)
    of_weight = (moments.unflatten(1, (groups, -1)) * scale.unsqueeze(2)).flatten(1).sum(0)
    return _GroupInputGradient(groups, primitive.eps)(*operands)[0], of_weight, totals.sum(0)


def _pair_type(x: TensorType) -> TensorType:
    return statistic_type(x, (x.shape[0], 2, x.shape[1]))


def _halves(pair: Buffer) -> tuple[Buffer, Buffer]:
    first, second = (pair.strided(pair.shape[::2], pair.strides[::2], at * pair.strides[1]) for at in range(2))
    return first, second


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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
