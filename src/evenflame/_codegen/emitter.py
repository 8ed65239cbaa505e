"""The text of the LLVM module being written. Only the builder's own modules emit raw instructions."""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from evenflame._codegen import mistakes
from evenflame._codegen.targets import Target

_OPERAND = re.compile(r"%\w+")
_HARMLESS = re.compile(
    r"(f(add|sub|mul|div|neg|cmp|ptrunc|pext)|[su]itofp|[sz]ext|trunc|bitcast|icmp|select|and|or|xor"
    r"|insertelement|shufflevector) |call [^@]*@llvm\.(fma|sqrt|fabs)\."
)
"""Instructions that touch no memory and cannot trap, so they may run even where the kernel would have skipped them."""


class Scope:
    """The body of a function, a loop or a branch. A value that is made in one can be used only until it closes."""

    __slots__ = ("function", "is_open", "kind", "opened_at")

    def __init__(self, function: Function, kind: str) -> None:
        self.function = function
        self.kind = kind
        self.opened_at = mistakes.current_line()
        self.is_open = True

    def check_visible(self) -> None:
        if self.function is not function():
            raise mistakes.used_in_another_function()
        if not self.is_open:
            raise mistakes.used_after_its_scope(self.kind, self.opened_at)


class Function:
    """A function under construction."""

    def __init__(self) -> None:
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.block = "entry"
        self.optional_feature: str | None = None
        self.invariants: set[str] = set()
        """A kernel's numbers, such as a learning rate, and whatever is computed from them alone.

        That arithmetic is written into the entry block, since the few passes that kernels get would leave it inside
        the loops. Converting a float64 for every vector can take longer than the formula that uses it.
        """
        self._entry_end = 0
        self._numbers = itertools.count()
        self.scopes = [Scope(self, "function")]

    def open_scope(self, kind: str) -> Scope:
        self.scopes.append(Scope(self, kind))
        return self.scopes[-1]

    def close_scope(self, scope: Scope) -> None:
        # A loop is a generator, so one that Python has left early never gets as far as closing its scope.
        if (innermost := self.scopes.pop()) is not scope:
            raise mistakes.left_early(innermost.kind, innermost.opened_at)
        scope.is_open = False

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def assign(self, instruction: str) -> str:
        name = self.fresh("%v")
        position = len(self.lines)
        if self.invariants and self._is_invariant(instruction):
            self.invariants.add(name)
            if self.block != "entry":
                position = self._entry_end
                self._entry_end += 1
        self.lines.insert(position, f"{name} = {instruction}")
        return name

    def _is_invariant(self, instruction: str) -> bool:
        operands = _OPERAND.findall(instruction)
        return bool(operands and self.invariants.issuperset(operands) and _HARMLESS.match(instruction))

    def allocate(self, llvm_type: str) -> str:
        # In the entry block, so that LLVM can promote it to registers.
        name = self.fresh("%s")
        self.allocations.append(f"{name} = alloca {llvm_type}, align 64")
        return name

    def start_block(self, label: str) -> None:
        if self.block == "entry":
            self._entry_end = len(self.lines) - 1  # Before its branch.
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


def scope_of(name: str) -> Scope | None:
    """The scope of a new operand. A constant has none, and a stack slot has the function's."""
    if name[0] != "%":
        return None
    return function().scopes[-1 if name[1] == "v" else 0]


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
    outermost = body.scopes[0]
    yield names
    body.close_scope(outermost)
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
