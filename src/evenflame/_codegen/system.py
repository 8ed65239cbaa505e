"""Builder instructions that only the runtime needs: atomics, C calls and the floating-point mode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from evenflame._codegen.control import target, when
from evenflame._codegen.emitter import assign, call, emit, new_function
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.scalars import I32, I64, Scalar
from evenflame._codegen.values import Value, as_value

CArgument = Pointer | Value | int


@contextmanager
def define(name: str, parameter_count: int, *, exported: bool = False) -> Iterator[list[Value]]:
    """Define a function of 64-bit words. Both calling conventions pass pointers the same way."""
    with new_function(name, ["i64"] * parameter_count, exported=exported) as names:
        yield [Value(I64, 1, name) for name in names]


def _words(arguments: tuple[CArgument, ...]) -> list[Value]:
    return [x.address if isinstance(x, Pointer) else as_value(x) for x in arguments]


def call_function(name: str, *arguments: CArgument, returns: Scalar = I64) -> Value:
    return Value(returns, 1, call(name, returns.llvm, *((x.type, x.name) for x in _words(arguments))))


def call_address(address: Value, *arguments: CArgument) -> Value:
    code = Pointer.at(address, I64)
    return Value(I64, 1, assign(f"call i64 {code.name}({', '.join(map(str, _words(arguments)))})"))


def function_address(name: str) -> Value:
    return Pointer(I64, f"@{name}").address


def atomic_load(place: Pointer) -> Value:
    return Value(I64, 1, assign(f"load atomic i64, ptr {place.name} seq_cst, align 8"))


def atomic_store(place: Pointer, value: Value | int) -> None:
    emit(f"store atomic {as_value(value)}, ptr {place.name} seq_cst, align 8")


def atomic_add(place: Pointer, amount: Value | int) -> Value:
    """Return the value from before."""
    return Value(I64, 1, assign(f"atomicrmw add ptr {place.name}, {as_value(amount)} seq_cst"))


def atomic_swap(place: Pointer, value: Value | int) -> Value:
    return Value(I64, 1, assign(f"atomicrmw xchg ptr {place.name}, {as_value(value)} seq_cst"))


def _on_x86() -> bool:
    return target().architecture == "x86_64"


def pause() -> None:
    if _on_x86():
        call("llvm.x86.sse2.pause", "void")
    else:
        call("llvm.aarch64.isb", "void", ("i32", "15"))


def _float_mode() -> Value:
    if not _on_x86():
        return Value(I64, 1, call("llvm.aarch64.get.fpcr", "i64"))
    register = local_array(I32, 1)
    call("llvm.x86.sse.stmxcsr", "void", ("ptr", register.name))
    return (register[0] & ~0x3F).to(I64)  # The low bits are flags, not settings.


def _set_float_mode(mode: Value) -> None:
    if not _on_x86():
        call("llvm.aarch64.set.fpcr", "void", (mode.type, mode.name))
        return
    register = local_array(I32, 1)
    register[0] = mode
    call("llvm.x86.sse.ldmxcsr", "void", ("ptr", register.name))


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest and keep denormals, whatever another library has set for this thread."""
    found, default = _float_mode(), as_value(0x1F80 if _on_x86() else 0)
    changed = found != default
    with when(changed):
        _set_float_mode(default)
    yield
    with when(changed):
        _set_float_mode(found)
