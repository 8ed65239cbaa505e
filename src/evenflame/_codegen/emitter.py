"""The text of the LLVM module being written. Only the builder's own modules emit raw instructions."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from evenflame._codegen.targets import Target


class Function:
    """A function under construction."""

    def __init__(self) -> None:
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.block = "entry"
        self.optional_feature: str | None = None
        self._numbers = itertools.count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def assign(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"{name} = {instruction}")
        return name

    def allocate(self, llvm_type: str) -> str:
        # In the entry block, so that LLVM can promote it to registers.
        name = self.fresh("%s")
        self.allocations.append(f"{name} = alloca {llvm_type}, align 64")
        return name

    def start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.globals: dict[str, str] = {}
        self.open_functions: list[Function] = []
        self.subroutines: dict[object, str] = {}
        self.objects: dict[int, str] = {}
        """From the address of each Python object that the code refers to, to its symbol."""

    def text(self) -> str:
        return "\n".join([f'target triple = "{self.target.triple}"', *self.globals.values()])


_writing = threading.local()


def module() -> Module:
    current: Module = _writing.module
    return current


def function() -> Function:
    return module().open_functions[-1]


def assign(instruction: str) -> str:
    return function().assign(instruction)


def emit(instruction: str) -> None:
    function().lines.append(instruction)


def call(name: str, returns: str, *arguments: tuple[str, str]) -> str:
    """Call an intrinsic, a function of this module or an external one, with (type, operand) arguments."""
    types = ", ".join(llvm_type for llvm_type, _ in arguments)
    module().globals.setdefault(name, f"declare {returns} @{name}({types})")
    instruction = f"call {returns} @{name}({', '.join(map(' '.join, arguments))})"
    if returns == "void":
        emit(instruction)
        return ""
    return assign(instruction)


@contextmanager
def new_module(target: Target) -> Iterator[Module]:
    outer = getattr(_writing, "module", None)
    _writing.module = Module(target)
    try:
        yield _writing.module
    finally:
        _writing.module = outer


@contextmanager
def new_function(name: str, parameter_types: Sequence[str], *, exported: bool) -> Iterator[list[str]]:
    """Define a function that returns an i64 (0 unless it returns early), and yield its parameters."""
    owner, body = module(), Function()
    names = [f"%p{position}" for position in range(len(parameter_types))]
    owner.open_functions.append(body)
    yield names
    owner.open_functions.pop()
    parameters = ", ".join(map(" ".join, zip(parameter_types, names, strict=True)))
    attributes = f'nounwind noinline "no-builtins" "min-legal-vector-width"="{8 * owner.target.vector_bytes}"'
    if owner.target.architecture == "x86_64":
        attributes += ' "tune-cpu"="znver3"' if owner.target.vector_bytes == 32 else ' "tune-cpu"="znver4"'
    if body.optional_feature:
        features = ",".join(f"+{feature}" for feature in (*owner.target.features, body.optional_feature))
        attributes += f' "target-features"="{features}"'
    header = f"define {'' if exported else 'internal '}i64 @{name}({parameters}) {attributes} {{"
    owner.globals[name] = "\n".join([header, "entry:", *body.allocations, *body.lines, "ret i64 0", "}"])
