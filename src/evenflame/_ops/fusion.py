"""Elementwise primitives joined into one pass over memory, which keeps every rounding of the separate calls."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, NamedTuple, TypeVar, cast

from evenflame._codegen.builder import Buffer, Number, Plan, Value
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.interpreters import EMPTY, Observer, Operands
from evenflame._core.modes import changed_modes, modes
from evenflame._core.native import remembered
from evenflame._core.primitive import Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import CPU, META, NUMBER_TYPES, TensorType, laid_out_like, tensor_type
from evenflame._kernels.elementwise import Formula, map_elements

FEWEST_FUSED = 1 << 15
"""With fewer elements than this, what passes between the calls stays in the cache, and a new kernel is not repaid."""

_Composite = TypeVar("_Composite", bound=Callable[..., Any])


class Line(NamedTuple):
    formula: Formula
    operands: tuple[int, ...]


@record
class Script:
    """Several formulas as one. Values are numbered: the inputs, and then each line's results."""

    lines: tuple[Line, ...]
    results: tuple[int, ...]

    def __call__(self, *inputs: Value) -> list[Value]:
        values = list(inputs)
        for formula, operands in self.lines:
            results = formula(*(values[at] for at in operands))
            values += [results] if isinstance(results, Value) else results
        return [values[at] for at in self.results]


@record
class Elementwise(Primitive):
    """Elementwise primitives in one pass over memory."""

    script: Script = field(repr=False)
    dtypes: tuple[DType, ...] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    cost: float = field(repr=False)

    @property
    def name(self) -> str:
        return "+".join(self.names)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        shape = broadcast_shape(self.name, *(x.shape for x in operands))
        return tuple(laid_out_like(tensor_type(dtype, shape), operands) for dtype in self.dtypes)

    def elementwise_formula(self, *operands: Any) -> Formula:
        return self.script

    def lower(self, plan: Plan, *operands: Buffer | Number, out: Buffer | tuple[Buffer, ...]) -> None:
        map_elements(plan, self.script, [out] if isinstance(out, Buffer) else out, operands, self.cost)

    def overwritable(self, count: int) -> range:
        return range(count)


class _Fused(NamedTuple):
    primitive: Elementwise
    used: list[int]
    """Which of the composite's arguments are its first operands."""
    numbers: list[Any]
    """The rest of its operands."""


class _Calls(Observer):
    def __init__(self) -> None:
        self.made: list[tuple[Primitive, Operands, tuple[Tensor, ...]]] = []
        self.wrote = False

    def ran(self, primitive: Primitive, operands: Operands, results: tuple[Tensor, ...], wrote: bool) -> None:
        self.made.append((primitive, operands, results))
        self.wrote |= wrote


def _fused(composite: Callable[..., Any], default_dtype: DType, fewest_calls: int, *arguments: Any) -> _Fused | None:
    """Run a composite on meta tensors of these types. None unless it makes enough calls, all of them elementwise."""
    given, calls = [uninitialised(x) if isinstance(x, TensorType) else x for x in arguments], _Calls()
    try:
        with changed_modes(stack=EMPTY.plus(calls)):
            result = composite(*given)
    except RuntimeError:  # It reads a value, or the call is a mistake, which the real tensors will describe better.
        return None
    operands = [x for _, own, _ in calls.made for x in own]
    results = [x for _, _, own in calls.made for x in own]
    if calls.wrote or len(results) < fewest_calls or result is not results[-1]:
        return None
    used = [at for at, x in enumerate(given) if isinstance(x, Tensor) and any(x is y for y in operands)]
    numbers = [x for x in operands if not isinstance(x, Tensor)]
    places = {id(given[at]): place for place, at in enumerate(used)}
    places |= {id(x): place for place, x in enumerate(results, len(used) + len(numbers))}
    next_number, lines = itertools.count(len(used)), []
    for primitive, own, _ in calls.made:
        types = [x._type if isinstance(x, Tensor) else NUMBER_TYPES.get(type(x)) for x in own]
        is_known = all(id(x) in places for x in own if isinstance(x, Tensor))
        if not is_known or any(x is None or x.dtype.is_complex for x in types):
            return None
        if (formula := primitive.elementwise_formula(*types)) is None:
            return None
        lines.append(Line(formula, tuple(places[id(x)] if isinstance(x, Tensor) else next(next_number) for x in own)))
    primitives = [primitive for primitive, _, _ in calls.made]
    names, cost = tuple(x.name for x in primitives), sum(getattr(x, "cost", 1) for x in primitives)
    return _Fused(Elementwise(Script(tuple(lines), (places[id(result)],)), (result.dtype,), names, cost), used, numbers)


@functools.cache
def _fuser(composite: Callable[..., Any]) -> Callable[..., _Fused | None]:
    return remembered(functools.partial(_fused, composite))


def _stand_in(x: Any) -> Any:
    """Of a tensor's shape, only whether it has dimensions changes what elementwise operators compute."""
    return tensor_type(x._type.dtype, (2,) * (x._type.ndim > 0), place=META) if isinstance(x, Tensor) else x


def _can_fuse(arguments: Sequence[Any]) -> bool:
    """Whether the result is large, and neither autograd nor anything else needs to see the separate calls."""
    if not all(x.takes_fused_calls for x in modes.stack.interpreters):
        return False
    types = [x._type for x in arguments if isinstance(x, Tensor)]
    if any(x.place is not CPU or x.is_symbolic for x in types) or math.prod([x.numel for x in types]) < FEWEST_FUSED:
        return False
    if modes.grad and any(isinstance(x, Tensor) and x.requires_grad for x in arguments):
        return False
    sizes = itertools.zip_longest(*(x.shape[::-1] for x in types), fillvalue=1)
    return math.prod(map(max, sizes)) >= FEWEST_FUSED


def fused_call(
    composite: Callable[..., Any], arguments: Sequence[Any], fewest_calls: int = 2
) -> tuple[Elementwise, list[Any]] | None:
    """The one primitive and its operands, if that is possible and worth while."""
    if not _can_fuse(arguments):
        return None
    found = _fuser(composite)(dtypes.get_default_dtype(), fewest_calls, *map(_stand_in, arguments))
    return found and (found.primitive, [*[arguments[at] for at in found.used], *found.numbers])


def call_in_one_pass(composite: Callable[..., Any], *arguments: Any) -> Any:
    if (call := fused_call(composite, arguments)) is None:
        return composite(*arguments)
    primitive, operands = call
    return primitive(*operands)[0]


def in_one_pass(composite: _Composite) -> _Composite:
    """For a function of tensors and numbers that only calls elementwise operators, and never looks at a shape."""
    return cast(_Composite, functools.partial(call_in_one_pass, composite))
