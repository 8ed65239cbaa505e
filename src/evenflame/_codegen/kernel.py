"""Kernels: Python functions that write a loop nest, specialised on demand.

Positional arguments are given at run time, so new sizes need no new machine code. A buffer arrives
as a `Pointer`, an int as an int64 `Value` and a float as a float64 one; tuples and named tuples keep
their structure, and None stays None. Keyword arguments are fixed in the code, and must be hashable.
A body may depend on those and on the target alone, since the disk cache knows a kernel by them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from evenflame._codegen import emitter
from evenflame._codegen.buffers import Buffer, Number, Region
from evenflame._codegen.control import loop, return_
from evenflame._codegen.pointers import Pointer
from evenflame._codegen.records import record
from evenflame._codegen.scalars import F64, I64, Scalar
from evenflame._codegen.symbolic import SymInt, applied
from evenflame._codegen.targets import Target
from evenflame._codegen.values import Value, as_value

ENTRY = "kernel"
_INTEGER = Value, I64

Word = tuple[Region | None, int]
"""A 64-bit argument: a constant, plus the address or value of a region."""


@record
class Fixed:
    """Fix part of a positional argument in the code, as a keyword would: the kernel receives `value` itself."""

    value: Hashable


@record
class Specialization:
    """All that shapes a kernel's code, but for the target."""

    body: Callable[..., None]
    signature: tuple[Any, ...]
    options: tuple[tuple[str, Hashable], ...]

    @property
    def name(self) -> str:
        return self.body.__name__

    def define(self, name: str, *, exported: bool) -> None:
        """Add `i64 name(words, first_task, last_task, scratch)` to the open module. It returns 1 on failure."""
        with emitter.new_function(name, ["ptr", "i64", "i64", "ptr"], exported=exported) as parameters:
            words = Pointer(I64, parameters[0])
            loaded = (words[position] for position in range(1, 1 << 30))
            self.body(*_rebuild(self.signature, loaded), **dict(self.options))

    def source(self, target: Target) -> str:
        """The LLVM IR of a module that holds this kernel alone."""
        with emitter.new_module(target) as module:
            self.define(ENTRY, exported=True)
            return module.text()


@record
class KernelCall:
    code: Specialization
    words: tuple[Word, ...]


def kernel(body: Callable[..., None]) -> Callable[..., KernelCall]:
    """Make calls to `body` describe a launch, for `Plan.launch`."""

    @functools.wraps(body)
    def describe(*arguments: Any, **options: Hashable) -> KernelCall:
        words: list[Word] = []
        signature = _flatten(arguments, words)
        return KernelCall(Specialization(body, signature, tuple(options.items())), tuple(words))

    return describe


def _flatten(argument: Any, words: list[Word]) -> Any:
    if argument is None:
        return None
    if isinstance(argument, Fixed):
        return Fixed, argument.value
    if isinstance(argument, Buffer):
        if argument.element.kind == "complex":
            raise NotImplementedError(f"this operation is not implemented for {argument.element} tensors.")
        words.append((argument.region, argument.offset))
        return Pointer, argument.element
    if isinstance(argument, Number):
        words.append((argument.region, 0))
        return Number, argument.element
    if isinstance(argument, (tuple, list)):
        kind = tuple if isinstance(argument, list) else type(argument)
        parts = []
        for item in argument:
            if type(item) is int:  # Most are, and every new shape pays for each.
                words.append((None, item))
                parts.append(_INTEGER)
            else:
                parts.append(_flatten(item, words))
        return kind, tuple(parts)
    if isinstance(argument, float):
        words.append((None, applied("float_bits", argument)))
        return Number, F64
    word: Any = argument if type(argument) is SymInt else argument.__index__()
    words.append((None, word))
    return _INTEGER


def _rebuild(signature: Any, words: Iterator[Value]) -> Any:
    if signature is None:
        return None
    kind, detail = signature
    if kind is Fixed:
        return detail
    if kind is Pointer:
        return Pointer.at(next(words), detail)
    if kind is Value:
        return next(words)
    if kind is Number:
        number = next(words).bits_as(F64) if detail is F64 else next(words).to(detail)
        emitter.function().invariants.add(number.name)
        return number
    items = [_rebuild(item, words) for item in detail]
    return kind._make(items) if hasattr(kind, "_make") else tuple(items)


def task_range() -> tuple[Value, Value]:
    """The run of tasks that this call must do. How tasks are grouped into runs varies: rely on none of it."""
    return Value(I64, 1, "%p1"), Value(I64, 1, "%p2")


def tasks() -> Iterator[Value]:
    return loop(*task_range())


def scratch(element: Scalar) -> Pointer:
    """This thread's own memory, of the size that the launch asked for: 64-byte aligned and uninitialised."""
    return Pointer(element, "%p3")


def fail(detail: Value | int = 0) -> None:
    """Stop the plan. The launch's `error` turns `detail` into an exception."""
    Pointer(I64, "%p0")[0] = as_value(detail).to(I64)
    return_(1)


def subroutine(body: Callable[..., None]) -> Callable[..., None]:
    """Emit `body` once for each set of argument types and keyword options, and call it.

    It gets registers of its own and keeps the code small. It takes pointers, values, ints, None and tuples
    of those, and can use neither its caller's other values nor `tasks`, `scratch` and `fail`.
    """

    @functools.wraps(body)
    def invoke(*arguments: Any, **options: Hashable) -> None:
        passed: list[tuple[str, str]] = []

        def pass_on(argument: Pointer | Value) -> Scalar:
            passed.append(("ptr" if isinstance(argument, Pointer) else argument.type, argument.name))
            return argument.element

        elements = _map_arguments(pass_on, arguments)
        types = [llvm_type for llvm_type, _ in passed]
        key = (body, elements, *types, *options.items())
        names = emitter.module().subroutines
        if key not in names:
            names[key] = f"{body.__name__}.{len(names)}"
            with emitter.new_function(names[key], types, exported=False) as parameters:
                unused = iter(parameters)
                body(*_map_arguments(lambda x: _renamed(x, next(unused)), arguments), **options)
        emitter.call(names[key], "i64", *passed)

    return invoke


def _map_arguments(change: Callable[[Pointer | Value], Any], argument: Any) -> Any:
    if isinstance(argument, (tuple, list)):
        items = [_map_arguments(change, item) for item in argument]
        return argument._make(items) if hasattr(argument, "_make") else tuple(items)
    return None if argument is None else change(as_value(argument) if isinstance(argument, int) else argument)


def _renamed(argument: Pointer | Value, name: str) -> Pointer | Value:
    if isinstance(argument, Pointer):
        return Pointer(argument.element, name)
    return Value(argument.element, argument.lanes, name)
