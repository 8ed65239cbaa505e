"""The primitive behind every elementwise operator, with broadcasting and type promotion written once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, ClassVar

from evenflame._codegen.builder import Buffer, Number, Plan, Scalar, Value
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.graph import Call
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.operators import operator, parameter_names
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tangents import total
from evenflame._core.tensor import Tensor
from evenflame._core.types import NUMBER_TYPES, TensorType, common_dtype, laid_out_like, tensor_type
from evenflame._kernels.elementwise import Formula, map_elements
from evenflame._ops import fusion

Promotion = Callable[[str, Sequence[TensorType]], tuple[Sequence[DType], DType]]
"""From an operator's name and operands to the type that each operand is converted to, and the result's."""


def common(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    return _computing_in(common_dtype(*operands), operands)


def numeric(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    """As `common`, but bools have no such operation."""
    if (dtype := common_dtype(*operands)) is dtypes.bool:
        raise RuntimeError(f"{name} is not defined for bool tensors. Convert them, or use a logical operator.")
    return _computing_in(dtype, operands)


def counting(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    """As `common`, but bools become int64."""
    dtype = common_dtype(*operands)
    return _computing_in(dtypes.int64 if dtype is dtypes.bool else dtype, operands)


def floating(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    """Integers and bools become the default floating-point type."""
    dtype = common_dtype(*operands)
    return _computing_in(dtype if dtype.is_floating_point else dtypes.get_default_dtype(), operands)


def only_floating(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    if not (dtype := common_dtype(*operands)).is_floating_point:
        raise NotImplementedError(f"{name} is defined only for floating-point tensors, but got {dtype}.")
    return _computing_in(dtype, operands)


def integral(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    if (dtype := common_dtype(*operands)).is_floating_point:
        raise NotImplementedError(f"{name} is defined only for integer and bool tensors, but got {dtype}.")
    return _computing_in(dtype, operands)


def predicate(name: str, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    return [common_dtype(*operands)] * len(operands), dtypes.bool


def _computing_in(dtype: DType, operands: Sequence[TensorType]) -> tuple[Sequence[DType], DType]:
    # A number is not rounded to 16 bits on its way in: the arithmetic is in float32 anyway.
    return [dtype if x.ndim else dtypes.at_least_float32(dtype) for x in operands], dtype


@record
class TypedFormula:
    """A formula with every conversion and rounding that its operator makes, so that fusing it changes no bit."""

    formula: Formula
    operands: tuple[Scalar, ...]
    result: Scalar

    def __call__(self, *values: Value) -> Value | list[Value]:
        results = self.formula(*(value.to(element) for value, element in zip(values, self.operands, strict=True)))
        return results.to(self.result) if isinstance(results, Value) else [x.to(self.result) for x in results]


class Pointwise(Primitive):
    """An elementwise primitive.

    `formula` maps builder values to one, or to `outputs` of them. Each of `derivatives` gives one
    operand's gradient in operators, or is None for an operand that has none. It names what it needs,
    and only that is saved: `grad`, `result`, or any of the formula's own parameters. With no
    derivatives at all, results never require grad. `cost` is roughly the cycles for one vector.
    """

    by_name: ClassVar[dict[str, Pointwise]] = {}
    name = ""

    def __init__(
        self,
        name: str,
        formula: Formula,
        *derivatives: Callable[..., Any] | None,
        promotion: Promotion = common,
        cost: float = 1,
        outputs: int = 1,
    ) -> None:
        if self.by_name.setdefault(name, self) is not self:
            raise ValueError(f"two pointwise primitives are named {name!r}")
        self.name, self.formula, self.promotion, self.cost, self.outputs = name, formula, promotion, cost, outputs
        self.derivatives = derivatives
        self.differentiable = bool(derivatives)  # type: ignore[misc]
        # Each derivative's parameters, as positions in (*operands, grad, result).
        names = (*parameter_names(formula), "grad", "result") if derivatives else ()
        self._reads = [[names.index(x) for x in parameter_names(rule)] if rule else [] for rule in derivatives]
        self._rules = [(at, rule, _selector(self._reads[at])) for at, rule in enumerate(derivatives) if rule]
        self._saves: dict[tuple[bool, ...], tuple[Sequence[int], Sequence[int]]] = {}

    def __repr__(self) -> str:
        return self.name

    def infer(self, *operands: TensorType | None) -> TensorType | tuple[TensorType, ...]:
        given = [x for x in operands if x is not None]
        if len(given) < len(operands):
            raise TypeError(f"{self.name}: expected a tensor or a number, but got None.")
        shape = broadcast_shape(self.name, *(x.shape for x in given))
        result = laid_out_like(tensor_type(self.promotion(self.name, given)[1], shape), given)
        return result if self.outputs == 1 else (result,) * self.outputs

    def elementwise_formula(self, *operands: TensorType) -> TypedFormula:
        converted, result = self.promotion(self.name, operands)
        return TypedFormula(self.formula, tuple(dtype._scalar for dtype in converted), result._scalar)

    def lower(self, plan: Plan, *operands: Buffer | Number, out: Buffer | tuple[Buffer, ...]) -> None:
        formula = self.elementwise_formula(*map(type_of, operands))
        map_elements(plan, formula, [out] if isinstance(out, Buffer) else out, operands, self.cost)

    def saves(self, needs: Sequence[bool]) -> tuple[Sequence[int], Sequence[int]]:
        if (known := self._saves.get(needs := tuple(needs))) is None:
            read = [at for needed, reads in zip(needs, self._reads, strict=False) if needed for at in reads]
            known = self._saves[needs] = read, (0,) if len(needs) + 1 in read else ()
        return known

    def vjp(self, call: Call, grad: Tensor) -> list[Tensor | None]:
        operands, outputs, needs = call
        known = (*operands, grad, outputs[0])
        grads: list[Tensor | None] = [None] * len(operands)
        is_large = modes.stack is EMPTY and grad._type.numel >= fusion.FEWEST_FUSED
        for at, rule, select in self._rules:
            if needs[at]:
                grads[at] = fusion.call_in_one_pass(rule, *select(known)) if is_large else rule(*select(known))
        return grads

    def jvp(self, call: Call, *tangents: Tensor | None) -> Tensor | None:
        """Each derivative only scales by a slope, element by element, so it serves both directions."""
        result, terms = call.outputs[0], []
        for rule, reads, tangent in zip(self.derivatives, self._reads, tangents, strict=False):
            if rule is not None and tangent is not None:
                if tangent._type.dtype is not result._type.dtype:
                    tangent = tangent.to(result.dtype)
                known = (*call.operands, tangent, result)
                terms.append(rule(*[known[position] for position in reads]))
        return total(*terms)

    def batching_rule(self, size: int, mapped: Sequence[bool], *operands: TensorType) -> Callable[..., Any]:
        ndim = max(x.ndim for x in operands)
        call = broadcasting(self, ndim, mapped, operands)
        stacked = [x.new((size, *x.shape)) if is_mapped else x for x, is_mapped in zip(operands, mapped, strict=True)]
        converted, result = self.promotion(self.name, operands)
        if self.promotion(self.name, stacked) == (converted, result):
            return call

        # A 0-d slice has less say in type promotion than its batch would, so the conversions are spelled out.
        def call_converted(*values: Any) -> Any:
            pairs = zip(values, converted, strict=True)
            results = call(*[x.to(dtype) if isinstance(x, Tensor) else x for x, dtype in pairs])
            return results.to(result) if self.outputs == 1 else tuple(x.to(result) for x in results)

        return call_converted

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        return broadcast_axes(operands, self.outputs)

    def overwritable(self, count: int) -> range:
        return range(count)


def _selector(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """As `itemgetter`, but the result is a sequence however few the positions are."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def type_of(operand: Buffer | Number) -> TensorType:
    dtype = dtypes.BY_NAME[operand.element.name]
    if isinstance(operand, Number):
        return next(number for number in NUMBER_TYPES.values() if number.dtype is dtype)
    return tensor_type(dtype, operand.shape, operand.strides)


def matching_dim(shape: Sequence[int], x: TensorType | None, dim: int) -> int | None:
    """Which dimension of `x` is the negative `dim` of `shape`, unless `x` is broadcast along it."""
    return x.ndim + dim if x and x.ndim >= -dim and x.shape[dim] == shape[dim] else None


def broadcast_axes(operands: Sequence[TensorType], outputs: int = 1) -> list[Axis]:
    shape = broadcast_shape("", *(x.shape for x in operands))

    def own_dim(x: TensorType, dim: int) -> int | None:
        at = dim - len(shape) + x.ndim
        return at if at >= 0 and x.shape[at] == shape[dim] else None

    return [Axis(tuple(own_dim(x, dim) for x in operands), (dim,) * outputs) for dim in range(len(shape))]


def aligned(slices: Tensor, ndim: int) -> Tensor:
    """A batch whose slices have `ndim` dimensions, so that the batch stays clear of what they broadcast against."""
    shape = slices._type.shape
    return slices if len(shape) > ndim else slices.view(shape[0], *[1] * (ndim + 1 - len(shape)), *shape[1:])


def broadcasting(
    primitive: Primitive, ndim: int, mapped: Sequence[bool], operands: Sequence[Any]
) -> Callable[..., Any]:
    """The batching rule of a primitive whose operands broadcast to `ndim` dimensions."""
    short = [at for at, x in enumerate(operands) if mapped[at] and x.ndim < ndim]
    if not short:
        return primitive

    def call(*values: Any) -> Any:
        given = list(values)
        for at in short:
            given[at] = aligned(given[at], ndim)
        return primitive(*given)

    return call


def unary(
    primitive: Pointwise, doc: str, *, in_place: bool = True, aliases: Sequence[str] = ()
) -> Callable[..., Tensor]:
    """Publish a primitive of one operand under its own name."""

    def definition(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        return primitive(input, out=out)

    return _publish(definition, primitive, doc, in_place, aliases)


def binary(
    primitive: Pointwise, doc: str, *, in_place: bool = True, aliases: Sequence[str] = ()
) -> Callable[..., Tensor]:
    """Publish a primitive of two operands under its own name."""

    def definition(input: Tensor | float, other: Tensor | float, *, out: Tensor | None = None) -> Tensor:
        return primitive(input, other, out=out)

    return _publish(definition, primitive, doc, in_place, aliases)


def _publish(definition: Any, primitive: Pointwise, doc: str, in_place: bool, aliases: Sequence[str]) -> Any:
    definition.__name__ = definition.__qualname__ = primitive.name
    definition.__doc__, definition.__module__ = doc, "evenflame"
    return operator(in_place=in_place, aliases=aliases)(definition)
