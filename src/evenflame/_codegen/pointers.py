"""Memory in generated code. Loads widen 16-bit floats and stores convert to the pointer's type."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from evenflame._codegen.emitter import assign, call, emit, function, module, scope_of
from evenflame._codegen.scalars import BOOL, F32, I32, I64, U8, Scalar
from evenflame._codegen.values import (
    Operand,
    Value,
    as_value,
    constant,
    intrinsic_suffix,
    llvm_type,
    maximum,
    minimum,
    narrow,
    select,
    vector,
    widen,
)


@dataclass(frozen=True, eq=False)
class Span:
    """`lanes` consecutive indices. Lanes outside `mask` touch no memory, and load as zero."""

    start: Value | int
    lanes: int
    mask: Value | None = None

    def __add__(self, offset: Value | int) -> Span:
        return replace(self, start=self.start + offset)

    @property
    def indices(self) -> Value:
        return vector(range(self.lanes), I64) + self.start

    def keep(self, value: Value, otherwise: Operand) -> Value:
        """Replace the lanes that lie outside the span."""
        return value if self.mask is None else select(self.mask, value, otherwise)


def first_lanes(count: Value | int, lanes: int) -> Value:
    """The mask of the first `count` lanes."""
    return vector(range(lanes), I32) < minimum(maximum(count, 0), lanes).to(I32)


class Pointer:
    """`pointer[index]` is one element, `pointer[span]` a vector, and `pointer + n` a later pointer."""

    __slots__ = ("_name", "_scope", "element")

    def __init__(self, element: Scalar, name: str) -> None:
        self.element = element
        self._name = name
        self._scope = scope_of(name)

    @property
    def name(self) -> str:
        """How an instruction refers to this pointer. Every use goes through here, and so is checked."""
        if self._scope is not None:
            self._scope.check_visible()
        return self._name

    @staticmethod
    def at(address: Value, element: Scalar) -> Pointer:
        return Pointer(element, assign(f"inttoptr {address} to ptr"))

    @property
    def address(self) -> Value:
        return Value(I64, 1, assign(f"ptrtoint ptr {self.name} to i64"))

    def cast(self, element: Scalar) -> Pointer:
        same = Pointer(element, self.name)
        same._scope = self._scope
        return same

    def __add__(self, offset: Value | int) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        return Pointer(self.element, self._element_at(as_value(offset)))

    def __getitem__(self, where: Span | Value | int) -> Value:
        span = where if isinstance(where, Span) else Span(where, 1)
        start, stored = (self + span.start).name, llvm_type(self._stored, span.lanes)
        if span.mask is None:
            return self._loaded(assign(f"load {stored}, ptr {start}, align 1"), span.lanes)
        return self._masked_read("load", ("ptr", start), "p0", span.mask)

    def __setitem__(self, where: Span | Value | int, operand: Operand) -> None:
        span = where if isinstance(where, Span) else Span(where, 1)
        start, stored = (self + span.start).name, self._storable(operand, span.lanes)
        if span.mask is None:
            emit(f"store {stored}, ptr {start}, align 1")
        else:
            self._masked_write("store", ("ptr", start), "p0", span.mask, stored)

    def gather(self, indices: Value, mask: Value | None = None) -> Value:
        lanes = indices.lanes
        places = (f"<{lanes} x ptr>", self._element_at(indices))
        return self._masked_read("gather", places, f"v{lanes}p0", constant(1, BOOL, lanes) if mask is None else mask)

    def scatter(self, indices: Value, operand: Operand, mask: Value | None = None) -> None:
        """Store lane by lane, so that the last of equal indices wins."""
        lanes = indices.lanes
        places, stored = (f"<{lanes} x ptr>", self._element_at(indices)), self._storable(operand, lanes)
        self._masked_write("scatter", places, f"v{lanes}p0", constant(1, BOOL, lanes) if mask is None else mask, stored)

    def prefetch(self, *, for_writing: bool = False, cache_level: int = 1) -> None:
        hints = (("i32", str(hint)) for hint in (int(for_writing), 4 - cache_level, 1))
        call("llvm.prefetch.p0", "void", ("ptr", self.name), *hints)

    @property
    def _stored(self) -> Scalar:
        return U8 if self.element is BOOL else self.element

    def _element_at(self, index: Value) -> str:
        return assign(f"getelementptr {self._stored.llvm}, ptr {self.name}, {index.to(I64)}")

    def _loaded(self, name: str, lanes: int) -> Value:
        stored = Value(self._stored, lanes, name)
        return stored.to(self.element) if self.element.computed is self.element else widen(stored)

    def _storable(self, operand: Operand, lanes: int) -> Value:
        value = operand if isinstance(operand, Value) else constant(operand, self.element)
        if self.element.computed is not self.element:
            return narrow(value.to(F32), self.element).splat(lanes)
        return value.to(self.element).to(self._stored).splat(lanes)

    def _masked_read(self, kind: str, place: tuple[str, str], place_suffix: str, mask: Value) -> Value:
        stored = llvm_type(self._stored, mask.lanes)
        name = f"llvm.masked.{kind}.{intrinsic_suffix(self._stored, mask.lanes)}.{place_suffix}"
        arguments = place, ("i32", str(self.element.size)), (mask.type, mask.name), (stored, "zeroinitializer")
        return self._loaded(call(name, stored, *arguments), mask.lanes)

    def _masked_write(self, kind: str, place: tuple[str, str], place_suffix: str, mask: Value, stored: Value) -> None:
        name = f"llvm.masked.{kind}.{intrinsic_suffix(self._stored, mask.lanes)}.{place_suffix}"
        call(name, "void", (stored.type, stored.name), place, ("i32", str(self.element.size)), (mask.type, mask.name))


def local_array(element: Scalar, count: int) -> Pointer:
    """A few elements on the stack, uninitialised. Larger needs go in a launch's scratch."""
    return Pointer(element, function().allocate(f"[{count * element.size} x i8]"))


def constant_array(numbers: Sequence[float], element: Scalar) -> Pointer:
    """A read-only table inside the machine code."""
    data = f"[{len(numbers)} x {element.llvm}] [{', '.join(str(constant(x, element)) for x in numbers)}]"
    name = "table" + hashlib.sha256(data.encode()).hexdigest()[:16]
    module().globals[name] = f"@{name} = private constant {data}, align 64"
    return Pointer(element, f"@{name}")
