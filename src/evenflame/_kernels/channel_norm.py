"""Batch, group and instance normalisation of `(images, channels, *space)` buffers.

Every sum runs first over one channel of one image. Those totals are then pooled: over the images if
`groups` is None, or else over the channels of each group. Statistics are `(channels,)` or `(images, groups)`.
"""

from __future__ import annotations

import math

from evenflame._codegen.builder import Buffer, Number, Plan, Span, Value, fma, sqrt
from evenflame._codegen.records import record
from evenflame._kernels.elementwise import map_elements
from evenflame._kernels.lines import SUM, Line, Track, map_lines
from evenflame._kernels.reductions import reduce, temporary_like

Pair = tuple[Buffer, Buffer]


def normalized(x: Value, mean: Value, gain: Value, bias: Value) -> Value:
    return fma(x - mean, gain, bias.to(x.element))


def _gain(scale: Value, weight: Value) -> Value:
    return scale * weight.to(scale.element)


def _channel_moments(line: Line, mean: Track, squares: Track, x: Track) -> None:
    centre = line.mean(lambda at: x[at])

    def square(at: Span) -> Value:
        x.prefetch_next_line(at)
        deviation = x[at] - centre
        return deviation * deviation

    mean.set(centre)
    squares.set(line.mean(square))


def _pooled_moments(
    line: Line, mean: Track, variance: Track, scale: Track, means: Track, variances: Track, eps: Value
) -> None:
    centre = line.mean(lambda at: means[at])
    spread = line.mean(lambda at: fma(means[at] - centre, means[at] - centre, variances[at]))
    mean.set(centre)
    variance.set(spread)
    scale.set(1 / sqrt(spread + eps.to(line.element)))


def _product_term(x: Value, grad: Value, mean: Value) -> Value:
    return grad * (x - mean)


def _channel_terms(x: Value, grad: Value, mean: Value) -> list[Value]:
    return [_product_term(x, grad, mean), grad]


def _parameter_terms(moment: Value, total: Value, scale: Value) -> list[Value]:
    return [moment * scale, total]


def _pooled_corrections(
    line: Line, slope: Track, shift: Track, moments: Track, totals: Track, weight: Track, scale: Track, count: Value
) -> None:
    moment, total = line.folds(SUM, lambda at: [_gain(sums[at], weight[at]) for sums in (moments, totals)], 2)
    share = -scale.value / count.to(line.element)
    slope.set(moment * scale.value * scale.value * share)
    shift.set(total * share)


def _input_gradient(x: Value, grad: Value, mean: Value, gain: Value, slope: Value, shift: Value) -> Value:
    return fma(grad, gain, fma(x - mean, slope, shift))


@record
class _Grouping:
    """Views everything as `(images, groups, channels of a group, *space)`, broadcasting where it has less."""

    plan: Plan
    x: Buffer
    groups: int | None

    @property
    def pooled(self) -> int:
        return 0 if self.groups is None else 2

    @property
    def space(self) -> range:
        return range(3, self.x.ndim + 1)

    def data(self, buffer: Buffer) -> Buffer:
        images, channels, *space = buffer.shape
        image_step, step, *steps = buffer.strides
        groups = self.groups or channels
        size = channels // max(groups, 1)
        return buffer.strided((images, groups, size, *space), (image_step, size * step, step, *steps))

    def parameter(self, buffer: Buffer | None, default: float = 0) -> Buffer:
        if buffer is None:
            return self.plan.table(default, self.x.element.computed)
        return self.data(self._padded(buffer.expand((1, *buffer.shape)), self.x.ndim))

    def statistic(self, buffer: Buffer) -> Buffer:
        return self.parameter(buffer) if self.groups is None else self._padded(buffer, self.x.ndim + 1)

    def by_image(self, pair: Pair) -> Pair:
        """Two `(images, channels)` buffers."""
        return self.data(self._padded(pair[0], self.x.ndim)), self.data(self._padded(pair[1], self.x.ndim))

    def find_moments(self, means: Buffer, variances: Buffer) -> None:
        map_lines(self.plan, _channel_moments, [means, variances], [self.data(self.x)], self.space, cost=3)

    def find_sums(self, grad: Buffer, mean: Buffer, sums: Pair) -> None:
        reduce(self.plan, SUM, sums, [self.data(self.x), self.data(grad), mean], self.space, _channel_terms, cost=3)

    def moments(self) -> Pair:
        """What `find_moments` finds. Without space, each channel of an image is its own mean."""
        if not self.space:
            return self.data(self.x), self.parameter(None)
        moments = self.temporary(), self.temporary()
        self.find_moments(*moments)
        return moments

    def sums(self, grad: Buffer, mean: Buffer) -> Pair:
        """What `find_sums` finds. Without space, each sum has one term."""
        if not self.space:
            products = self.temporary()
            map_elements(self.plan, _product_term, [products], [self.data(self.x), self.data(grad), mean])
            return products, self.data(grad)
        sums = self.temporary(), self.temporary()
        self.find_sums(grad, mean, sums)
        return sums

    def temporary(self, *, without: int | None = None) -> Buffer:
        """One element for each channel of each image, but with size 1 in the dimension `without`."""
        model = self.data(self.x)
        shape = [size if dim < 3 and dim != without else 1 for dim, size in enumerate(model.shape)]
        return temporary_like(self.plan, model, self.x.element.computed, shape)

    def gain(self, scale: Buffer, weight: Buffer) -> Buffer:
        gain = self.temporary(without=0 if self.groups is None else None)
        map_elements(self.plan, _gain, [gain], [scale, weight])
        return gain

    @staticmethod
    def _padded(buffer: Buffer, ndim: int) -> Buffer:
        extra = ndim - buffer.ndim
        return buffer.strided(buffer.shape + (1,) * extra, buffer.strides + (0,) * extra)


def image_moments(plan: Plan, x: Buffer, moments: Pair) -> None:
    """The first stage of `channel_norm` alone: the mean and variance of each channel of each image."""
    view = _Grouping(plan, x, None)
    view.find_moments(*view.by_image(moments))


def image_sums(plan: Plan, grad: Buffer, x: Buffer, mean: Buffer, sums: Pair, groups: int | None) -> None:
    """The first stage of `channel_norm_gradients` alone."""
    view = _Grouping(plan, x, groups)
    view.find_sums(grad, view.statistic(mean), view.by_image(sums))


def channel_norm(
    plan: Plan,
    x: Buffer,
    weight: Buffer | None,
    bias: Buffer | None,
    eps: Number | float,
    out: Buffer,
    statistics: tuple[Buffer, Buffer, Buffer],
    groups: int | None,
    moments: Pair | None = None,
) -> None:
    """`statistics` receives the mean, the biased variance and the scale, `1 / sqrt(variance + eps)`.

    Where `x` is only part of the batch, `moments` are the `image_moments` of all of it.
    """
    view = _Grouping(plan, x, groups)
    mean, variance, scale = map(view.statistic, statistics)
    means, variances = view.moments() if moments is None else view.by_image(moments)
    map_lines(plan, _pooled_moments, [mean, variance, scale], [means, variances, eps], [view.pooled], cost=3)
    gain = view.gain(scale, view.parameter(weight, 1))
    map_elements(plan, normalized, [view.data(out)], [view.data(x), mean, gain, view.parameter(bias)])


def channel_norm_gradients(
    plan: Plan,
    grad: Buffer,
    x: Buffer,
    statistics: tuple[Buffer, Buffer],
    weight: Buffer | None,
    outputs: tuple[Buffer, Buffer, Buffer],
    groups: int | None,
    sums: Pair | None = None,
) -> None:
    """From the forward pass's mean and scale, plan the gradients of the input, the weight and the bias.

    Where `x` is only part of the batch, `sums` are the `image_sums` of all of it.
    """
    view = _Grouping(plan, x, groups)
    (mean, scale), weights = map(view.statistic, statistics), view.parameter(weight, 1)
    data, (moments, totals) = view.data(x), view.sums(grad, mean) if sums is None else view.by_image(sums)
    reduce(plan, SUM, [*map(view.parameter, outputs[1:])], [moments, totals, scale], [0], _parameter_terms)

    slope, shift = (view.temporary(without=view.pooled) for _ in range(2))
    count = float(moments.shape[view.pooled] * math.prod(x.shape[2:]))
    map_lines(plan, _pooled_corrections, [slope, shift], [moments, totals, weights, scale, count], [view.pooled])
    operands = [data, view.data(grad), mean, view.gain(scale, weights), slope, shift]
    map_elements(plan, _input_gradient, [view.data(outputs[0])], operands, cost=2)
