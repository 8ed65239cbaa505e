"""The protocol by which anything takes part in a primitive's call, and a thread's stack of such interpreters.

A call passes through them from the top down, and each hands it, or calls of its own, to the one below:

    complex numbers     only for calls on complex tensors, which become real calls
    transforms          `vmap` and `jvp`, the innermost first
    observers           the recorder, profilers, activation checkpointing
    autograd            only while an operand requires grad
    lazy tracing        `compile` and `export`
    execution           the plan that the operands' `Place` made

Code may bypass the dispatch point, and run kernels itself, only while `modes.stack is EMPTY`. It must then do
autograd's part as well, or know that there is none, and it must write through `Storage.mark_written`.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from evenflame._core.execution import Runner
    from evenflame._core.generator import Generator
    from evenflame._core.primitive import Primitive
    from evenflame._core.storage import Storage
    from evenflame._core.tensor import Tensor

Operands = tuple[Any, ...]


class Rank(enum.IntEnum):
    """Where an interpreter sits. Among those of one rank, the one that was entered last is on top."""

    TRACING = 0
    AUTOGRAD = 1
    OBSERVER = 2
    TRANSFORM = 3


class Below:
    """The interpreters under some other one, as two functions."""

    __slots__ = ("run", "write", "stack")

    def __init__(self, run: Callable[..., Any], write: Callable[..., None]) -> None:
        self.run: Callable[[Primitive, Operands, Runner], Any] = run
        self.write: Callable[[Primitive, Operands, tuple[Tensor, ...], Runner], None] = write
        self.stack = EMPTY
        """For a transform: what `modes.stack` must be for the operators that it calls to reach these alone."""


class Interpreter:
    """Takes a thread's calls of primitives. Each method passes its call on unchanged, until it is overridden."""

    rank: ClassVar[Rank]
    needs_eager_calls: ClassVar[bool] = False
    """Whether it must see each call with real results, so that compiled functions run as plain Python."""
    sees_inside_graphs: ClassVar[bool] = False
    """Whether an exported program must call its primitives one by one."""
    takes_fused_calls: ClassVar[bool] = False
    """Whether an operator may join its elementwise primitives into one, of a kind that has no name or derivative."""

    def run(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        """Return the call's new tensor, or tuple of them. `runner` is the call's plan, and has the results' types."""
        return below.run(primitive, operands, runner)

    def write(
        self, below: Below, primitive: Primitive, operands: Operands, targets: tuple[Tensor, ...], runner: Runner
    ) -> None:
        """As `run`, but the results overwrite `targets`, which have been checked against them."""
        below.write(primitive, operands, targets, runner)

    def read(self, tensor: Tensor) -> None:
        """Python is about to see the tensor's values, or its address."""

    def drew(self, generator: Generator, draw: tuple[int, int]) -> None:
        """`next_draw` advanced the generator. A replay must call it too, and pass on what it returns."""

    def used_state(self, generator: Generator) -> None:
        """Python is about to read or set the generator's state."""


class Transform(Interpreter):
    """Changes what a function computes, by rewriting each of its calls as other calls."""

    rank = Rank.TRANSFORM
    needs_eager_calls = sees_inside_graphs = True
    makes_tangents: ClassVar[bool] = False
    gradients_inside = 0
    """How many of `func.grad` and its kin are running their function inside this transform."""

    def differentiates(self, x: Tensor) -> bool:
        """Whether a derivative is taken through `x` here, or out of sight below."""
        raise NotImplementedError

    def before_backward(self, tensors: Sequence[Any], accumulates: bool) -> None:
        """The transformed function is about to use these tensors' histories itself, and perhaps to fill `grad`."""

    def parts(self, x: Tensor) -> Sequence[Tensor]:
        """The further tensors that this level computes with when it is given `x`: its slices, or its tangent."""
        raise NotImplementedError


class Observer(Interpreter):
    """Is told of all that a thread computes, and changes none of it."""

    rank = Rank.OBSERVER

    def run(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        result = below.run(primitive, operands, runner)
        self.ran(primitive, operands, result if type(result) is tuple else (result,), False)
        return result

    def write(
        self, below: Below, primitive: Primitive, operands: Operands, targets: tuple[Tensor, ...], runner: Runner
    ) -> None:
        self.will_write(targets)
        below.write(primitive, operands, targets, runner)
        self.ran(primitive, operands, targets, True)

    def ran(self, primitive: Primitive, operands: Operands, results: tuple[Tensor, ...], wrote: bool) -> None:
        """`wrote` says that the results are existing tensors, which were overwritten."""

    def will_write(self, targets: Sequence[Tensor]) -> None:
        """A primitive is about to overwrite these tensors."""

    def ran_graph(self, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        """A whole graph ran, such as an exported program, with no call for each of its primitives."""


class LazyTracer(Interpreter):
    """Takes calls in place of their runners, to run them later and together. A stack holds at most one."""

    rank = Rank.TRACING

    def run(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        return self.trace(runner, operands)

    def write(
        self, below: Below, primitive: Primitive, operands: Operands, targets: tuple[Tensor, ...], runner: Runner
    ) -> None:
        for target in targets:
            target._storage.mark_written(target._counter)
        self.trace_write(runner, operands, targets)

    def read(self, tensor: Tensor) -> None:
        self.settle(tensor._storage)

    def trace(self, runner: Runner, operands: Sequence[Any]) -> Any:
        """As `runner.run`, but the results may get their memory only when it is asked for."""
        raise NotImplementedError

    def trace_write(self, runner: Runner, operands: Sequence[Any], targets: Sequence[Tensor]) -> None:
        """As `runner.fill`."""
        raise NotImplementedError

    def settle(self, storage: Storage) -> None:
        """Finish whatever is still to read or write a storage, whose bytes Python is about to reach."""
        raise NotImplementedError

    def native_entry(self) -> int:
        """The address of generated code that takes repeated calls in place of `run`, or 0. See `shortcut_entry`."""
        return 0

    def has_symbols_for(self, x: Tensor) -> bool:
        """Whether the tensor's values are not known until a graph runs, but symbols can stand for them."""
        return False

    def symbol_for(self, x: Tensor, least: int | None = None, most: int | None = None) -> Any:
        """A symbol for the one element of such a tensor, which lies within any bounds that are given."""
        raise NotImplementedError

    def trace_cond(self, truth: Tensor, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """Record both sides of a branch on such a tensor."""
        raise NotImplementedError

    def trace_loop(self, condition: Callable[..., Any], body: Callable[..., Any], carried: Sequence[Any]) -> Any:
        """Record a loop whose condition gives such a tensor."""
        raise NotImplementedError

    def finish(self) -> None:
        """Run all that is waiting, because calls that are not traced follow."""
        raise NotImplementedError("this step cannot be frozen into a graph.")

    def for_backward(self) -> Callable[[], AbstractContextManager[Any]] | None:
        """What a backward pass enters when it reaches a node that is being made now."""
        return None


class Stack:
    """The interpreters that a thread has entered, from the bottom up. It never changes: `modes.stack` is replaced."""

    __slots__ = (
        "interpreters",
        "tracer",
        "observers",
        "transforms",
        "needs_eager_calls",
        "sees_inside_graphs",
        "entry",
        "native_entry",
    )

    def __init__(self, interpreters: tuple[Interpreter, ...]) -> None:
        self.interpreters = interpreters
        self.tracer = next((x for x in interpreters if isinstance(x, LazyTracer)), None)
        self.observers = tuple(x for x in interpreters if isinstance(x, Observer))
        self.transforms = tuple(x for x in interpreters if isinstance(x, Transform))
        self.needs_eager_calls = any(x.needs_eager_calls for x in interpreters)
        self.sees_inside_graphs = any(x.sees_inside_graphs for x in interpreters)
        self.native_entry = self.tracer.native_entry() if self.tracer and len(interpreters) == 1 else 0
        self.entry: Below | None = None
        """All of them and autograd, chained. The dispatch point fills this in."""

    @staticmethod
    def of(interpreters: Iterable[Interpreter]) -> Stack:
        ordered = tuple(sorted(interpreters, key=attrgetter("rank")))
        return Stack(ordered) if ordered else EMPTY

    def plus(self, interpreter: Interpreter) -> Stack:
        """With one more. A lazy tracer takes the place of any other."""
        others = self.without(LazyTracer) if isinstance(interpreter, LazyTracer) else self
        return Stack.of((*others.interpreters, interpreter))

    def minus(self, interpreter: Interpreter) -> Stack:
        return Stack.of(x for x in self.interpreters if x is not interpreter)

    def without(self, *kinds: type[Interpreter]) -> Stack:
        kept = [x for x in self.interpreters if not isinstance(x, kinds)]
        return self if len(kept) == len(self.interpreters) else Stack.of(kept)


EMPTY = Stack(())


@contextlib.contextmanager
def recording_inside_transforms(stack: Stack) -> Iterator[None]:
    """Have autograd record calls as the transformed function makes them too, because its gradient will be taken."""
    for transform in stack.transforms:
        transform.gradients_inside += 1
    try:
        yield
    finally:
        for transform in stack.transforms:
            transform.gradients_inside -= 1
