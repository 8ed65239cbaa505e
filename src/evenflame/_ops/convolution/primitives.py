"""A convolution, its transpose and its weight gradient. Each one's derivative is the other two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import add
from typing import Any, ClassVar

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core.graph import Call
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tangents import total
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, channels_last_order
from evenflame._kernels import convolution as kernels
from evenflame._kernels.convolution import Window
from evenflame._kernels.epilogue import NO_EPILOGUE, Epilogue


def keeps_channels_last(x: TensorType) -> bool:
    """As `is_channels_last`, but where sizes of 1 make both layouts fit, their strides tell which was meant."""
    if x.ndim < 4 or not x.numel or not x.is_contiguous:
        return x.is_channels_last
    return x.strides != x.new().strides and x.strides == x.in_order(channels_last_order(x.ndim)).strides


def _result(like: TensorType, shape: Sequence[int], channels_last: bool) -> TensorType:
    dense = like.new(shape)
    return dense.in_order(channels_last_order(len(shape))) if channels_last else dense


def _as_channels(slices: Tensor) -> Tensor:
    """From `(slices, images, channels, *space)` to `(images, slices * channels, *space)`."""
    return slices.transpose(0, 1).flatten(1, 2)


def _check_dtypes(name: str, x: TensorType, **others: TensorType | None) -> None:
    for role, other in others.items():
        if other is not None and other.dtype is not x.dtype:
            raise RuntimeError(f"{name}: the input is {x.dtype}, but the {role} is {other.dtype}. Convert one of them.")
    if not x.dtype.is_floating_point:
        raise NotImplementedError(f"{name}: tensors of {x.dtype} cannot be convolved.")


@record
class _Sliding(Primitive):
    """Takes `(images, channels, *space)`, a weight, and a bias or None."""

    window: Window
    padding_after: tuple[int, ...]
    """The window has the padding before each axis. Either may be negative."""
    transposed: ClassVar[bool]
    takes_epilogue = True

    def out_space(self, space: Sequence[int], taps: Sequence[int]) -> tuple[int, ...]:
        raise NotImplementedError

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None) -> TensorType:
        rank, groups = len(self.padding_after), self.window.groups
        name = f"conv{'_transpose' * self.transposed}{rank}d"

        def got() -> str:
            return f"but got input {list(x.shape)}, weight {list(weight.shape)} and groups={groups}."

        if x.ndim != rank + 2 or weight.ndim != rank + 2:
            raise RuntimeError(f"{name}: expected an input and a weight of {rank + 2} dimensions, {got()}")
        if weight.shape[0] < groups or weight.shape[0] % groups or 0 in weight.shape[2:]:
            raise RuntimeError(f"{name}: the weight needs taps, and a multiple of groups in dimension 0, {got()}")
        channels = weight.shape[1] * groups, weight.shape[0]
        in_channels, out_channels = channels[::-1] if self.transposed else channels
        if x.shape[1] != in_channels:
            raise RuntimeError(f"{name}: expected the input to have {in_channels} channels, not {x.shape[1]}, {got()}")
        if bias is not None and bias.shape != (out_channels,):
            raise RuntimeError(f"{name}: the bias must have shape [{out_channels}], but got {list(bias.shape)}.")
        _check_dtypes(name, x, weight=weight, bias=bias)
        space = self.out_space(x.shape[2:], weight.shape[2:])
        if any(size < 1 for size in space):
            raise RuntimeError(
                f"{name}: an input of size {list(x.shape[2:])} is too small for a kernel of size "
                f"{list(weight.shape[2:])} with dilation {list(self.window.dilation)} and padding "
                f"{list(self.window.padding)}: the output would be {list(space)}."
            )
        if 0 in x.shape[2:] and 0 not in x.shape[:2]:
            raise RuntimeError(f"{name}: only the batch or the channels may be empty, {got()}")
        return _result(x, (x.shape[0], out_channels, *space), keeps_channels_last(x) or keeps_channels_last(weight))

    def lower(
        self, plan: Plan, x: Buffer, weight: Buffer, bias: Buffer | None, out: Buffer, epilogue: Epilogue = NO_EPILOGUE
    ) -> None:
        """`epilogue` follows the bias."""
        if bias is not None:
            ones = (1,) * len(self.padding_after)
            epilogue = epilogue.after(Epilogue().then(add, bias.strided((*bias.shape, *ones), (*bias.strides, *ones))))
        (kernels.convolve_transposed if self.transposed else kernels.convolve)(
            plan, x, weight, out, self.window, epilogue
        )

    def overwritable(self, count: int) -> Sequence[int]:
        return ()

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        return [other for own, other in ((0, 1), (1, 0)) if needs[own]], ()

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, _), needs = call.operands, call.needs
        opposite = convolved_to if self.transposed else transposed_to
        images, outputs = (grad, x) if self.transposed else (x, grad)
        return (
            opposite(x.shape[2:], grad, weight, self.window) if needs[0] else None,
            WeightGradient.like(weight, self.window)(images, outputs) if needs[1] else None,
            grad.sum((0, *range(2, grad.ndim))) if needs[2] else None,
        )

    def jvp(self, call: Call, of_x: Tensor | None, of_weight: Tensor | None, of_bias: Tensor | None) -> Tensor | None:
        x, weight, _ = call.operands
        return total(
            None if of_x is None else self(of_x, weight, None),
            None if of_weight is None else self(x, of_weight, None),
            None if of_bias is None else of_bias.reshape(-1, *[1] * len(self.padding_after)),
        )

    def batching_rule(self, size: int, mapped: Sequence[bool], *operands: Any) -> Callable[..., Any] | None:
        """Slices with their own weights are further groups, unless Winograd's method, which has none, sets the bits."""
        if not (mapped[1] or mapped[2]) or self.window.square or not size:
            return None
        grouped = replace(self, window=self.window._replace(groups=size * self.window.groups))

        def call(*values: Any) -> Tensor:
            x, weight, bias = (x if x is None else x.expand(size, *type.shape) for x, type in zip(values, operands))  # noqa: B905
            assert x is not None and weight is not None
            result = grouped(_as_channels(x), weight.flatten(0, 1), None if bias is None else bias.flatten())
            return result.unflatten(1, (size, -1)).transpose(0, 1)

        return call

    def independent_dims(self, x: TensorType, weight: TensorType, bias: TensorType | None) -> list[Axis]:
        out_channels = Axis((None, int(self.transposed), None if bias is None else 0), (1,))
        return [Axis((0, None, None), (0,)), *([out_channels] if self.window.groups == 1 else [])]


@record
class Convolution(_Sliding):
    """The weight is `(out, in / groups, *taps)`."""

    transposed = False

    def out_space(self, space: Sequence[int], taps: Sequence[int]) -> tuple[int, ...]:
        axes = zip(
            space, self.window.padding, self.padding_after, self.window.reach(taps), self.window.stride, strict=True
        )
        return tuple((size + before + after - reach) // stride + 1 for size, before, after, reach, stride in axes)


@record
class TransposedConvolution(_Sliding):
    """The weight is `(in, out / groups, *taps)`, and padding is what is cut from the result."""

    transposed = True

    def out_space(self, space: Sequence[int], taps: Sequence[int]) -> tuple[int, ...]:
        covered = self.window.covered(space, taps)
        return tuple(size - after for size, after in zip(covered, self.padding_after, strict=True))


def _padding_after(window: Window, wide: Sequence[int], narrow: Sequence[int], taps: Sequence[int]) -> tuple[int, ...]:
    return tuple(covered - size for covered, size in zip(window.covered(narrow, taps), wide, strict=True))


def convolved_to(space: Sequence[int], x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """The convolution whose result has size `space`."""
    result: Tensor = Convolution(window, _padding_after(window, x.shape[2:], space, weight.shape[2:]))(x, weight, None)
    return result


def transposed_to(space: Sequence[int], x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """The transposed convolution whose result has size `space`."""
    primitive = TransposedConvolution(window, _padding_after(window, space, x.shape[2:], weight.shape[2:]))
    result: Tensor = primitive(x, weight, None)
    return result


@record
class WeightGradient(Primitive):
    """Takes a convolution's input and the gradient of its output."""

    window: Window
    taps: tuple[int, ...]
    channels_last: bool
    terms: tuple[range, ...] | None = None
    """Runs of output positions, counted through the images. If given, `lower` fills one `out` with the sum of each."""

    @staticmethod
    def like(weight: Tensor | TensorType, window: Window) -> WeightGradient:
        type = weight._type if isinstance(weight, Tensor) else weight
        return WeightGradient(window, tuple(type.shape[2:]), keeps_channels_last(type))

    def infer(self, x: TensorType, grad: TensorType) -> TensorType:
        name, groups = f"conv{len(self.taps)}d_weight", self.window.groups
        fits = x.ndim == grad.ndim == len(self.taps) + 2 and x.shape[0] == grad.shape[0]
        if not fits or x.shape[1] % groups or grad.shape[1] % groups:
            raise RuntimeError(f"{name}: input {x} and gradient {grad} do not fit each other with groups={groups}.")
        _check_dtypes(name, x, gradient=grad)
        return _result(x, (grad.shape[1], x.shape[1] // groups, *self.taps), self.channels_last)

    def lower(self, plan: Plan, x: Buffer, grad: Buffer, out: Any) -> None:
        kernels.weight_gradient(plan, x, grad, out if self.terms else [out], self.window, self.terms)

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        return [other for own, other in ((0, 1), (1, 0)) if needs[own]], ()

    def vjp(self, call: Call, outer: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, grad = call.operands
        return (
            transposed_to(x.shape[2:], grad, outer, self.window) if call.needs[0] else None,
            convolved_to(grad.shape[2:], x, outer, self.window) if call.needs[1] else None,
        )

    def jvp(self, call: Call, of_x: Tensor | None, of_grad: Tensor | None) -> Tensor | None:
        x, grad = call.operands
        return total(None if of_x is None else self(of_x, grad), None if of_grad is None else self(x, of_grad))

    def batching_rule(self, size: int, mapped: Sequence[bool], *operands: TensorType) -> Callable[..., Any] | None:
        """Each slice is a further group, whose sums have the terms of its own call in their order."""
        if not size:
            return None
        grouped = replace(self, window=self.window._replace(groups=size * self.window.groups, square=0))

        def call(*values: Tensor) -> Tensor:
            x, grad = (_as_channels(x.expand(size, *type.shape)) for x, type in zip(values, operands, strict=True))
            return grouped(x, grad).unflatten(0, (size, -1))

        return call

    def independent_dims(self, x: TensorType, grad: TensorType) -> list[Axis]:
        return [Axis((None, 1), (0,)), Axis((1, None), (1,))] if self.window.groups == 1 else []
