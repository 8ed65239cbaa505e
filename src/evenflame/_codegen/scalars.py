"""The element types that generated code knows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, eq=False, repr=False)
class Scalar:
    name: str
    kind: Literal["bool", "signed", "unsigned", "float", "complex"]
    size: int
    llvm: str

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def computed(self) -> Scalar:
        """The type that a loaded element has: 16-bit floats exist only in memory."""
        return F32 if self.is_float and self.size == 2 else self

    @property
    def lowest(self) -> float:
        if self.is_float:
            return float("-inf")
        return -(1 << self.bits - 1) if self.kind == "signed" else 0

    @property
    def highest(self) -> float:
        if self.is_float:
            return float("inf")
        return 1 if self.kind == "bool" else (1 << self.bits - (self.kind == "signed")) - 1

    def __repr__(self) -> str:
        return self.name


BOOL = Scalar("bool", "bool", 1, "i1")
I8 = Scalar("int8", "signed", 1, "i8")
I16 = Scalar("int16", "signed", 2, "i16")
I32 = Scalar("int32", "signed", 4, "i32")
I64 = Scalar("int64", "signed", 8, "i64")
U8 = Scalar("uint8", "unsigned", 1, "i8")
U16 = Scalar("uint16", "unsigned", 2, "i16")
U32 = Scalar("uint32", "unsigned", 4, "i32")
U64 = Scalar("uint64", "unsigned", 8, "i64")
F16 = Scalar("float16", "float", 2, "half")
BF16 = Scalar("bfloat16", "float", 2, "i16")
F32 = Scalar("float32", "float", 4, "float")
F64 = Scalar("float64", "float", 8, "double")
# These only describe memory. No kernel takes them: it is given their real and imaginary parts.
C64 = Scalar("complex64", "complex", 8, "")
C128 = Scalar("complex128", "complex", 16, "")

SIGNED_OF_SIZE = {1: I8, 2: I16, 4: I32, 8: I64}
UNSIGNED_OF_SIZE = {1: U8, 2: U16, 4: U32, 8: U64}
