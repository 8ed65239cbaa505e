"""How each primitive that takes complex numbers is computed by real calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from evenflame._core import devices, dtypes
from evenflame._core.complex_calls import real_form, refusal
from evenflame._core.dtypes import dtype as DType
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._core.types import NUMBER_TYPES, TensorType, common_dtype
from evenflame._ops.complex_numbers.formulas import FORMULAS, Parts
from evenflame._ops.complex_numbers.functions import FUNCTIONS
from evenflame._ops.complex_numbers.views import AS_REAL, from_pairs, from_parts
from evenflame._ops.conversion import COPY, Convert, Copy
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution
from evenflame._ops.factories import Empty, Full
from evenflame._ops.gathering import Gather, Scatter
from evenflame._ops.joining import Concat, Flip
from evenflame._ops.padding import ConstantPad, EdgePad
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.random.primitives import Sample
from evenflame._ops.reductions.scans import Cumsum
from evenflame._ops.reductions.statistics import Mean
from evenflame._ops.reductions.totals import Quantifier, Sum
from evenflame._ops.views import Surround

_FORMULAS = FORMULAS | FUNCTIONS
_MASK_POSITIONS = {"where": 0, "masked_fill": 1, "with_gradient_of": -1}
"""These only choose among their operands. The last has no mask."""


def _parts(x: Any, dtype: DType | None = None) -> Parts:
    """The parts of a tensor or a number, at the precision of `dtype` if that is given."""
    if not isinstance(x, Tensor):
        return Parts(x.real, x.imag)
    x = x if x.dtype.is_complex or dtype is None else x.to(dtype.to_real())
    if not x.dtype.is_complex:
        return Parts(x, 0)
    pairs = AS_REAL(x)
    return Parts(*(pairs if dtype is None else pairs.to(dtype.to_real())).unbind(-1))


def _joined(z: Parts) -> Tensor:
    return from_parts(*z.tensors(z))


def _part_by_part(apply: Callable[..., Tensor], operands: Sequence[Any], dtype: DType | None, kept: int = -1) -> Tensor:
    """For what is linear with real coefficients. The operand at `kept` is an index or a mask."""
    split = [Parts(x, x) if at == kept else _parts(x, dtype) for at, x in enumerate(operands)]
    return from_parts(apply(*(z.real for z in split)), apply(*(z.imag for z in split)))


def _common_dtype(operands: Sequence[Any]) -> DType:
    return common_dtype(*(x._type if isinstance(x, Tensor) else NUMBER_TYPES[type(x)] for x in operands))


@real_form.register
def _pointwise(primitive: Pointwise, *operands: Any) -> Tensor:
    if (name := primitive.name) not in _FORMULAS and name not in _MASK_POSITIONS:
        raise refusal(name)
    dtype = _common_dtype(operands[:1] if name == "masked_fill" else operands)
    if not dtype.is_complex:
        raise RuntimeError(f"{name}: a complex value does not fit a tensor of {dtype}.")
    if name in _MASK_POSITIONS:
        return _part_by_part(lambda *xs: primitive(*xs).to(dtype.to_real()), operands, dtype, _MASK_POSITIONS[name])
    if not any(isinstance(x, Tensor) for x in operands):
        operands = (ops.scalar_tensor(operands[0], dtype=dtype), *operands[1:])
    result = _FORMULAS[name](*(_parts(x, dtype) for x in operands))
    return result if isinstance(result, Tensor) else _joined(result)


@real_form.register
def _empty(primitive: Empty) -> Tensor:
    return from_pairs(Empty(primitive.type.as_real())())


def _holding(type: TensorType, source: Any) -> Tensor:
    """A tensor of `type` with the values of `source`."""
    if type.dtype is dtypes.bool:
        return COPY(Empty(type)(), source != 0)
    if not type.dtype.is_complex:
        raise NotImplementedError(f"converting complex numbers to {type.dtype} loses their imaginary parts. Use .real.")
    real = type.dtype.to_real()
    if not isinstance(source, Tensor):
        place = {"dtype": real, "device": type.place.device}
        pairs = ops.stack([ops.scalar_tensor(part, **place) for part in (source.real, source.imag)])
    else:
        pairs = AS_REAL(source if source.dtype.is_complex else _joined(_parts(source, type.dtype)))
    return from_pairs(COPY(Empty(type.as_real())(), pairs))


@real_form.register
def _full(primitive: Full, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return _holding(primitive.infer(value._type), value.detach())
    return _holding(primitive.type, value)


@real_form.register
def _convert(primitive: Convert, x: Tensor) -> Tensor:
    return _holding(primitive.infer(x._type), x)


@real_form.register
def _copy(primitive: Copy, old: Tensor, source: Any) -> Tensor:
    return _holding(old._type.in_format(devices.preserve_format), source)


@real_form.register
def _sample(primitive: Sample, first: Any, second: Any, *draw: Any) -> Tensor:
    if primitive.law not in ("uniform", "normal") or not primitive.type.dtype.is_complex:
        raise refusal(f"the {primitive.law} distribution")
    # The two parts share the variance.
    second = second * math.sqrt(0.5) if primitive.law == "normal" else second
    return from_pairs(replace(primitive, type=primitive.type.as_real())(first, second, *draw))


@real_form.register
def _concat(primitive: Concat, *pieces: Tensor) -> Tensor:
    return from_pairs(primitive(*map(AS_REAL, pieces)).contiguous())


@real_form.register
def _linear(primitive: Flip | Surround | ConstantPad | EdgePad | Sum | Mean | Cumsum, *operands: Any) -> Tensor:
    if not operands[0].dtype.is_complex:
        raise RuntimeError(f"{primitive.name}: a complex value does not fit a tensor of {operands[0].dtype}.")
    return _part_by_part(primitive, operands, None)


@real_form.register
def _indexed(primitive: Gather | Scatter, *operands: Tensor) -> Tensor:
    if isinstance(primitive, Scatter) and primitive.combine not in ("replace", "sum"):
        raise refusal(f"{primitive.caller} by {primitive.combine}")
    primitive.infer(*(x._type for x in operands))
    return _part_by_part(primitive, operands, None, kept=1)


@real_form.register
def _quantifier(primitive: Quantifier, x: Tensor) -> Tensor:
    return primitive(x != 0)


@real_form.register
def _product(primitive: MatMul, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    primitive.infer(left._type, right._type, None if bias is None else bias._type)
    x, y = _parts(left), _parts(right)
    real = primitive(x.real, y.real, None) - primitive(x.imag, y.imag, None)
    result = Parts(real, primitive(x.real, y.imag, primitive(x.imag, y.real, None)))
    return _joined(result if bias is None else result + _parts(bias))


@real_form.register
def _convolution(primitive: Convolution | TransposedConvolution, x: Tensor, weight: Tensor, bias: Any) -> Tensor:
    if any(y.dtype is not x.dtype for y in (weight, bias) if y is not None):
        kinds = ", ".join(str(y.dtype) for y in (x, weight, bias) if y is not None)
        raise RuntimeError(f"convolution: input, weight and bias must have one dtype, but got {kinds}.")
    z, w, b = _parts(x), _parts(weight), Parts(None, None) if bias is None else _parts(bias)
    real = primitive(z.real, w.real, b.real) - primitive(z.imag, w.imag, None)
    return from_parts(real, primitive(z.real, w.imag, b.imag) + primitive(z.imag, w.real, None))
