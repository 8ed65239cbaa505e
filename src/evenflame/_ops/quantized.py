"""The primitives of 8-bit inference. Activations are uint8 with a zero point, and weights are int8."""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._codegen.builder import F32, I32, U8, Buffer, Plan, Value, fma, maximum, minimum, select
from evenflame._codegen.records import record
from evenflame._codegen.symbolic import typical
from evenflame._core import dtypes
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.types import TensorType, channels_last_order
from evenflame._kernels import integer as kernels
from evenflame._kernels.convolution import Window
from evenflame._kernels.elementwise import map_elements
from evenflame._kernels.epilogue import NO_EPILOGUE, Epilogue
from evenflame._kernels.lines import GREATEST
from evenflame._kernels.reductions import reduce
from evenflame._ops.convolution.primitives import Convolution
from evenflame._ops.pointwise import Pointwise, Promotion

MOST_TERMS = (1 << 31) // (255 * 128)
"""A sum of this many products always fits in int32. A longer one that does not fit wraps."""

_ROUNDER = float(3 << 22)  # Adding it rounds to a whole number, which is then in the lowest bits.


def _from_floats(result: dtypes.dtype) -> Promotion:
    return lambda name, operands: ([dtypes.float32] * len(operands), result)


def _quantized(x: Value, gain: Value, zero: Value) -> Value:
    return minimum(maximum(fma(x, gain, _ROUNDER) + zero, _ROUNDER), _ROUNDER + 255).bits_as(I32).to(U8)


QUANTIZE = Pointwise("quantize", _quantized, promotion=_from_floats(dtypes.uint8))
"""`round(x * gain) + zero`, with ties to even, held within 0 to 255. NaN gives 0."""
DEQUANTIZE = Pointwise("dequantize", lambda x, scale, zero: (x - zero) * scale, promotion=_from_floats(dtypes.float32))
RESCALE = Pointwise("rescale", fma, promotion=_from_floats(dtypes.float32))
"""`total * scale + shift`, rounded once after the total has become a float32."""


def _with_negative(x: Value) -> tuple[Value, Value]:
    return x, -x


def _scale_and_zero_point(greatest: Value, minus_least: Value) -> tuple[Value, Value]:
    above, below = maximum(0, greatest), maximum(0, minus_least)  # In this order they keep a NaN.
    scale = select(above + below == 0, 1, (above + below) / 255)
    return scale, _quantized(below / scale, scale.like(1), scale.like(0))


@record
class QuantizationParameters(Primitive):
    """The scale and the zero point with which bytes just cover 0 and every element of a float32 tensor."""

    differentiable = False

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        if x.dtype is not dtypes.float32:
            raise RuntimeError(f"{self.name}: expected float32, but got {x}.")
        return x.new(()), x.new((), dtypes.uint8)

    def lower(self, plan: Plan, x: Buffer, out: tuple[Buffer, Buffer]) -> None:
        # Any order gives the same extremes, so one pass takes the elements as they lie in memory.
        x = x.permute(*sorted(range(x.ndim), key=lambda dim: -typical(x.strides[dim])))
        extremes = [plan.temporary(F32, [1] * x.ndim) for _ in range(2)]
        reduce(plan, GREATEST, extremes, [x], range(x.ndim), _with_negative)
        map_elements(plan, _scale_and_zero_point, out, [extreme.reshape() for extreme in extremes])


class _OnBytes(Primitive):
    """Takes a uint8 input, an int8 weight and the input's zero point, and gives the int32 sums.

    `has_small_weights` promises that no weight is beyond `LARGEST_SMALL_WEIGHT`. x86 CPUs without VNNI are then faster.
    """

    differentiable = False
    takes_epilogue = True

    def _check(self, x: TensorType, weight: TensorType, zero: TensorType) -> None:
        if (
            (x.dtype, weight.dtype, zero.dtype) != (dtypes.uint8, dtypes.int8, dtypes.uint8)
            or zero.ndim
            or zero.is_number
        ):
            raise RuntimeError(
                f"{self.name}: expected a uint8 input, an int8 weight and one uint8 zero point, "
                f"but got {x}, {weight} and {zero}."
            )

    def overwritable(self, count: int) -> Sequence[int]:
        return ()


@record
class IntegerLinear(_OnBytes):
    """`(x - zero) @ weight.T`."""

    has_small_weights: bool = False

    def infer(self, x: TensorType, weight: TensorType, zero: TensorType) -> TensorType:
        self._check(x, weight, zero)
        if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
            raise RuntimeError(f"{self.name}: the features of {x} do not match those of the weight, {weight}.")
        return x.new((*x.shape[:-1], weight.shape[0]), dtypes.int32)

    def lower(
        self, plan: Plan, x: Buffer, weight: Buffer, zero: Buffer, out: Buffer, epilogue: Epilogue = NO_EPILOGUE
    ) -> None:
        kernels.multiply(plan, x, zero, weight, out, epilogue, self.has_small_weights)

    def independent_dims(self, x: TensorType, *others: TensorType) -> list[Axis]:
        return [*(Axis((dim, None, None), (dim,)) for dim in range(x.ndim - 1)), Axis((None, 0, None), (x.ndim - 1,))]


@record
class IntegerConvolution(_OnBytes):
    """The convolution of `x - zero`. The result is channels-last."""

    window: Window
    padding_after: tuple[int, ...]
    has_small_weights: bool = False

    def infer(self, x: TensorType, weight: TensorType, zero: TensorType) -> TensorType:
        self._check(x, weight, zero)
        if min(self.window.padding) < 0 or min(*self.window.stride, *self.window.dilation) < 1 or self.window.square:
            raise RuntimeError(f"{self.name}: {self.window} is not a window that integers can be summed over.")
        as_floats = x.changed(dtypes.float32), weight.changed(dtypes.float32), None
        shape = Convolution(self.window, self.padding_after).infer(*as_floats).shape
        return x.new(shape, dtypes.int32).in_order(channels_last_order(x.ndim))

    def lower(
        self, plan: Plan, x: Buffer, weight: Buffer, zero: Buffer, out: Buffer, epilogue: Epilogue = NO_EPILOGUE
    ) -> None:
        kernels.convolve(plan, x, zero, weight, out, self.window, epilogue, self.has_small_weights)

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        return [Axis((0, None, None), (0,))]
