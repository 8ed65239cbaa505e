"""Numbers and vectors in generated code.

The instructions here are a closed set: each is defined for every input, rounds as IEEE 754 says,
and never becomes a library call. That is why whatever is built from them agrees on every target.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TypeAlias

from evenflame._codegen.emitter import assign, call, scope_of
from evenflame._codegen.scalars import BF16, BOOL, F16, F32, F64, I32, I64, U16, U32, UNSIGNED_OF_SIZE, Scalar

Operand: TypeAlias = "Value | float"


def llvm_type(element: Scalar, lanes: int) -> str:
    return element.llvm if lanes == 1 else f"<{lanes} x {element.llvm}>"


def intrinsic_suffix(element: Scalar, lanes: int) -> str:
    name = element.llvm if element.llvm.startswith("i") else f"f{element.bits}"
    return name if lanes == 1 else f"v{lanes}{name}"


class Value:
    """A scalar or a vector. Python numbers take the other operand's type, and scalars spread over lanes."""

    __slots__ = ("_name", "_scope", "element", "lanes")

    def __init__(self, element: Scalar, lanes: int, name: str) -> None:
        self.element = element
        self.lanes = lanes
        self._name = name
        self._scope = scope_of(name)

    @property
    def name(self) -> str:
        """How an instruction refers to this value. Every use goes through here, and so is checked."""
        if self._scope is not None:
            self._scope.check_visible()
        return self._name

    @property
    def type(self) -> str:
        return llvm_type(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet: use when(), select(), & or |")

    def like(self, number: float) -> Value:
        return constant(number, self.element, self.lanes)

    def __add__(self, other: Operand) -> Value:
        return _arithmetic("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return _arithmetic("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return _arithmetic("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return _arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return _arithmetic("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return _arithmetic("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return _instruction("fdiv", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return _instruction("fdiv", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        """Integer division that rounds down, as Python's does."""
        quotient = truncated_quotient(self, other)
        rest = self - quotient * other
        return quotient - ((rest != 0) & ((rest ^ other) < 0)).to(self.element)

    def __mod__(self, other: Operand) -> Value:
        return self - self // other * other

    def __neg__(self) -> Value:
        return Value(self.element, self.lanes, assign(f"fneg {self}")) if self.element.is_float else 0 - self

    def __abs__(self) -> Value:
        return _intrinsic("fabs", self) if self.element.is_float else select(self < 0, -self, self)

    def __and__(self, other: Operand) -> Value:
        return _instruction("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return _instruction("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return _instruction("xor", self, other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, count: Operand) -> Value:
        return _shift("shl", self, count)

    def __rshift__(self, count: Operand) -> Value:
        return _shift("ashr" if self.element.kind == "signed" else "lshr", self, count)

    def __lt__(self, other: Operand) -> Value:
        return _compare("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return _compare("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return _compare("gt", self, other)

    def __ge__(self, other: Operand) -> Value:
        return _compare("ge", self, other)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _compare("eq", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _compare("ne", self, other)

    def to(self, element: Scalar) -> Value:
        """Convert. A 16-bit float comes back rounded, in float32.

        Floats become integers by truncation: NaN gives 0, the result saturates at 32 or 64 bits,
        and narrower types then wrap.
        """
        source = self.element
        if element is source:
            return self
        if element.computed is not element:
            return widen(narrow(self.to(F32), element))
        if element is BOOL:
            return self != 0
        if source.is_float and element.is_float:
            return self._cast("fpext" if element.size > source.size else "fptrunc", element)
        if source.is_float:
            return _float_to_integer(self, I32 if element.size < 4 else element).to(element)
        signed = source.kind == "signed"
        if element.is_float:
            return self._cast("sitofp" if signed else "uitofp", element)
        if element.size > source.size or source is BOOL:
            return self._cast("sext" if signed else "zext", element)
        return self._cast("trunc", element) if element.size < source.size else self.bits_as(element)

    def bits_as(self, element: Scalar) -> Value:
        """Reinterpret the bits. The number of lanes changes when the element's size does."""
        lanes = self.lanes * self.element.size // element.size
        return Value(element, lanes, assign(f"bitcast {self} to {llvm_type(element, lanes)}"))

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot mix vectors of {self.lanes} and {lanes} lanes")
        vector = llvm_type(self.element, lanes)
        first = assign(f"insertelement {vector} poison, {self}, i32 0")
        spread = f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return Value(self.element, lanes, assign(spread))

    def lane(self, index: int) -> Value:
        return self if self.lanes == 1 else Value(self.element, 1, assign(f"extractelement {self}, i32 {index}"))

    def with_lane(self, index: int, scalar: Value) -> Value:
        return Value(self.element, self.lanes, assign(f"insertelement {self}, {scalar}, i32 {index}"))

    def _cast(self, instruction: str, element: Scalar) -> Value:
        return Value(element, self.lanes, assign(f"{instruction} {self} to {llvm_type(element, self.lanes)}"))


def _literal(number: float, element: Scalar) -> str:
    if element.is_float:
        # As a bit pattern: parsing a decimal could depend on the process's floating-point mode.
        bits = struct.unpack("<Q", struct.pack("<d", _nearest_float32(number) if element is F32 else number))[0]
        return f"0x{bits:016X}"
    if number != int(number):
        raise TypeError(f"{number} is not an {element}")
    if element is BOOL:
        return "true" if number else "false"
    half = 1 << element.bits - 1
    return str((int(number) + half) % (2 * half) - half)


def _nearest_float32(number: float) -> float:
    smallest = float.fromhex("0x1p-149")
    if 0 < abs(number) < float.fromhex("0x1p-126"):
        return round(number / smallest) * smallest  # A C cast would honour flush-to-zero.
    if abs(number) >= float.fromhex("0x1.ffffffp127"):
        return number * float("inf")
    return float(struct.unpack("<f", struct.pack("<f", number))[0])


def constant(number: float, element: Scalar, lanes: int = 1) -> Value:
    element = element.computed
    literal = _literal(number, element)
    return Value(element, lanes, literal if lanes == 1 else f"splat ({element.llvm} {literal})")


def vector(numbers: Sequence[float], element: Scalar) -> Value:
    if len(numbers) == 1:
        return constant(numbers[0], element)
    literals = ", ".join(f"{element.llvm} {_literal(number, element)}" for number in numbers)
    return Value(element, len(numbers), f"<{literals}>")


def as_value(operand: Operand) -> Value:
    """Give a Python number its default type: bool, int64 or float64."""
    if isinstance(operand, Value):
        return operand
    return constant(operand, BOOL if isinstance(operand, bool) else I64 if isinstance(operand, int) else F64)


def unify(*operands: Operand) -> list[Value]:
    values = [operand for operand in operands if isinstance(operand, Value)] or [as_value(operands[0])]
    element, lanes = values[0].element, max(value.lanes for value in values)
    if any(value.element is not element for value in values):
        raise TypeError(f"operands differ in type: {[value.element for value in values]}. Convert with .to()")
    return [x.splat(lanes) if isinstance(x, Value) else constant(x, element, lanes) for x in operands]


def _instruction(name: str, left: Operand, right: Operand) -> Value:
    x, y = unify(left, right)
    return Value(x.element, x.lanes, assign(f"{name} {x}, {y.name}"))


def _arithmetic(name: str, left: Operand, right: Operand) -> Value:
    x, y = unify(left, right)
    return _instruction("f" + name if x.element.is_float else name, x, y)


def _compare(relation: str, left: Operand, right: Operand) -> Value:
    x, y = unify(left, right)
    if x.element.is_float:
        test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
    else:
        sign = "" if relation in ("eq", "ne") else "s" if x.element.kind == "signed" else "u"
        test = f"icmp {sign}{relation}"
    return Value(BOOL, x.lanes, assign(f"{test} {x}, {y.name}"))


def _intrinsic(name: str, *operands: Operand) -> Value:
    values = unify(*operands)
    first = values[0]
    full_name = f"llvm.{name}.{intrinsic_suffix(first.element, first.lanes)}"
    return Value(first.element, first.lanes, call(full_name, first.type, *((x.type, x.name) for x in values)))


def _shift(name: str, value: Value, count: Operand) -> Value:
    """A count that is negative or past the width shifts every bit out."""
    bits = value.element.bits
    if isinstance(count, int) and 0 <= count < bits:
        return _instruction(name, value, count)
    x, amount = unify(value, count)
    fits = amount.bits_as(UNSIGNED_OF_SIZE[x.element.size]) < bits
    shifted = _instruction(name, x, select(fits, amount, bits - 1))
    return shifted if name == "ashr" else select(fits, shifted, 0)


def _float_to_integer(x: Value, element: Scalar) -> Value:
    too_big = x >= float(element.highest + 1)
    inside = select(too_big | is_nan(x), 0.0, select(x < element.lowest, element.lowest, x))
    return select(too_big, element.highest, unchecked_integer(inside, element))


def unchecked_integer(x: Value, element: Scalar) -> Value:
    """Truncate a float that is known to fit. Any other input gives an arbitrary, target-dependent number."""
    converted = x._cast("fptosi" if element.kind == "signed" else "fptoui", element)
    return Value(element, x.lanes, assign(f"freeze {converted}"))


def narrow(x: Value, element: Scalar) -> Value:
    """Round a float32 to a 16-bit float's stored form, ties to even."""
    if element is F16:
        return x._cast("fptrunc", F16)
    bits = x.bits_as(U32)
    rounded = select(is_nan(x), 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
    return rounded.to(U16).bits_as(BF16)


def widen(stored: Value) -> Value:
    if stored.element is F16:
        return stored._cast("fpext", F32)
    return (stored.bits_as(U16).to(U32) << 16).bits_as(F32)


def truncated_quotient(left: Operand, right: Operand) -> Value:
    """Integer division towards zero. Dividing by 0 gives the dividend, and overflow wraps: x86 would trap."""
    x, y = unify(left, right)
    if x.element.kind != "signed":
        return _instruction("udiv", x, select(y == 0, 1, y))
    quotient = _instruction("sdiv", x, select((y == 0) | (y == -1), 1, y))
    return select(y == -1, -x, quotient)


def split_index(index: Value, size: Operand) -> tuple[Value, Value]:
    """`divmod` for an index that is not negative: cheaper than `//` and `%`."""
    quotient = _instruction("udiv", index, size if isinstance(size, int) and size > 0 else maximum(size, 1))
    return quotient, index - quotient * size


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    x, y = unify(if_true, if_false)
    lanes = max(x.lanes, condition.lanes)
    return Value(x.element, lanes, assign(f"select {condition}, {x.splat(lanes)}, {y.splat(lanes)}"))


def minimum(left: Operand, right: Operand) -> Value:
    """`left if left < right else right`, so `right` wins ties and whenever either is NaN."""
    x, y = unify(left, right)
    return select(x < y, x, y)


def maximum(left: Operand, right: Operand) -> Value:
    """`left if left > right else right`, so `right` wins ties and whenever either is NaN."""
    x, y = unify(left, right)
    return select(x > y, x, y)


def is_nan(x: Value) -> Value:
    return x != x


def fma(x: Operand, y: Operand, addend: Operand) -> Value:
    """`x * y + addend`, rounded once."""
    a, b, c = unify(x, y, addend)
    return _intrinsic("fma", a, b, c) if a.element.is_float else a * b + c


def sqrt(x: Value) -> Value:
    return _intrinsic("sqrt", x)


def floor(x: Value) -> Value:
    return _intrinsic("floor", x)


def ceil(x: Value) -> Value:
    return _intrinsic("ceil", x)


def trunc(x: Value) -> Value:
    return _intrinsic("trunc", x)


def round_even(x: Value) -> Value:
    return _intrinsic("roundeven", x)


def copysign(magnitude: Operand, sign: Value) -> Value:
    """The sign of a NaN differs between CPUs: do not let it reach a result that is not NaN."""
    return _intrinsic("copysign", magnitude, sign)


def shuffle(first: Value, second: Value, picks: Sequence[int]) -> Value:
    """Pick lanes from the concatenation of two vectors."""
    if len(picks) == 1:
        return (first, second)[picks[0] // first.lanes].lane(picks[0] % first.lanes)
    return Value(first.element, len(picks), assign(f"shufflevector {first}, {second}, {vector(picks, I32)}"))


def any_lane(mask: Value) -> Value:
    if mask.lanes == 1:
        return mask
    return Value(BOOL, 1, call(f"llvm.vector.reduce.or.v{mask.lanes}i1", "i1", (mask.type, mask.name)))
