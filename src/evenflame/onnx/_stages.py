"""Cut a graph into stages, in each of which every shape follows from what is known when the stage starts."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import evenflame as ef
from evenflame._codegen.forking import Lock
from evenflame._codegen.symbolic import Evaluator, typical
from evenflame._compiler.runtime.backends import Backend
from evenflame._compiler.runtime.collector import collector_paused
from evenflame._compiler.runtime.dynamic import DynamicExecutable
from evenflame._compiler.runtime.executable import Runnable
from evenflame._compiler.tracing.capture import DataDependentError, capture
from evenflame._core.size_algebra import SizeEnvironment
from evenflame._core.tensor import Tensor
from evenflame._core.types import tensor_type
from evenflame.onnx._evaluation import evaluate
from evenflame.onnx._graph import Node, ValueInfo
from evenflame.onnx._known import Known, as_eager_code, known, known_numbers
from evenflame.onnx._shape_arithmetic import evaluate_while_planning, reads_of, values_needed

_MOST_PLANS = 32
_MOST_RECENT = 16
_MOST_SIZES_IN_A_VALUE = 8
# Where plans turn out to suit one size each, making one costs as much as hundreds of runs save.
_PLANS_MADE_AT_ONCE = 4
_RUNS_TO_PLAN = 3

_LEAST_NODES_TO_LOOK_AHEAD = 64

_NODE_ERRORS = (IndexError, RuntimeError, ZeroDivisionError)


class Ready(NamedTuple):
    """A stage at some sizes."""

    program: Runnable
    shapes: dict[str, Known]
    """The results of shape arithmetic that later steps read."""


class Plan:
    """A stage for a range of sizes. Those are its inputs' shapes, and then the integers that it reads from data."""

    def __init__(self, stage: Stage, tensors: Sequence[Tensor], read: Mapping[str, Known], is_symbolic: bool) -> None:
        environment, traced = SizeEnvironment(), dict[str, Any]()
        self._slots: list[str | int] = []
        """For each size, its symbol's name, or the number that it must be."""

        def size(number: int, name: str, may_vary: bool) -> Any:
            may_vary &= is_symbolic
            self._slots.append(name if may_vary else number)
            if may_vary and name not in environment.dims:
                environment.symbol(name, number)
            return environment.dims[name] if may_vary else number

        def shape(name: str, x: Tensor) -> Iterator[Any]:
            declared = dict(enumerate(stage.declared.get(name) or ()))
            for dim, number in enumerate(x.shape):
                label = declared.get(dim)
                shares = isinstance(label, str) and typical(environment.dims.get(label, number)) == number
                # A size of 1 broadcasts, and has kernels of its own.
                yield size(number, str(label) if shares else f"{name}.{dim}", number > 1 and type(label) is not int)

        def run(*given: Tensor) -> list[Tensor]:
            values = dict(read)
            for name in filter(lambda name: _holds_sizes(read[name]), read):
                sizes = [size(n, f"{name}[{at}]", n > 0) for at, n in enumerate(read[name].numbers)]
                values[name] = known_numbers(sizes, read[name].shape, read[name].dtype)
            traced.update(stage.interpret(given, values))
            return [traced[name] for name in stage.computed]

        try:
            named = zip(stage.tensors, tensors, strict=True)
            types = [tensor_type(x.dtype, tuple(shape(name, x))) for name, x in named]
            graph = capture(run, types, stage.tensors, stage.constants).graph
            self._shapes = {name: (traced[name].shape, traced[name].dtype) for name in stage.shapes}
            self._evaluator = Evaluator((), [x for name in stage.shapes for x in traced[name].numbers])
            self.executable = DynamicExecutable(
                graph, environment, stage.backend, [x.type.new() for x in graph.outputs]
            )
        finally:
            if environment.is_open:
                environment.close()

        # A text may have any length. Other inputs seldom change size, and their first result should not wait.
        tokens = [x for name, x in zip(stage.tensors, tensors, strict=True) if _is_index(x) and name in stage.declared]
        if tokens and len(stage.work) >= _LEAST_NODES_TO_LOOK_AHEAD:
            self.executable.look_ahead()

    def at(self, sizes: Sequence[int]) -> Ready | None:
        dims: dict[Any, int] = {}
        for slot, size in zip(self._slots, sizes, strict=True):
            if size != (dims.setdefault(slot, size) if type(slot) is str else slot):
                return None
        if (program := self.executable.at(dims)) is None:
            return None
        numbers, shapes = iter(self._evaluator(dims) or ()), {}
        for name, (shape, dtype) in self._shapes.items():
            shapes[name] = known_numbers([next(numbers) for _ in range(shape.numel())], shape, dtype)
        return Ready(program, shapes)


def _is_index(x: Tensor) -> bool:
    return x.dtype in (ef.int64, ef.int32)


def _holds_sizes(x: Known) -> bool:
    return _is_index(x) and len(x.numbers) <= _MOST_SIZES_IN_A_VALUE


class Stage:
    """It is compiled on its first run, with symbols for the sizes that may vary, so that later sizes need no wait."""

    def __init__(
        self,
        nodes: Sequence[Node],
        arithmetic: Collection[Node],
        wanted: Collection[str],
        constants: Mapping[str, Any],
        inputs: Sequence[ValueInfo],
        backend: Backend | None,
    ) -> None:
        self.nodes, self.arithmetic, self.backend = nodes, {node for node in nodes if node in arithmetic}, backend
        self.declared = {x.name: x.shape for x in inputs}
        made = {name: node for node in nodes for name in node.outputs if name}
        used = dict.fromkeys(name for node in nodes for name in node.uses if name not in made)
        self.constants = {name: constants[name] for name in used if name in constants}
        self.uses = [name for name in used if name not in constants]
        read = {name for node in nodes for name in (values_needed(node) if node in arithmetic else reads_of(node))}
        self.read = [name for name in self.uses if name in read]
        self.tensors = [name for name in self.uses if name not in read]
        self.outputs = [name for name in made if name in wanted]
        self.computed = [name for name in self.outputs if made[name] not in arithmetic]
        self.shapes = [name for name in self.outputs if made[name] in arithmetic]
        self.work = [node for node in nodes if node not in arithmetic]
        self._steps = with_last_uses(nodes, self.outputs)
        self.plans: list[tuple[Hashable, Plan]] = []
        """Each with all that its inputs must have in common."""
        self._recent: dict[Hashable, Ready] = {}
        self._misses: dict[Hashable, int] = {}
        self._can_be_planned = True
        self._lock = Lock()

    def run(self, values: dict[str, Any], compiles: bool | None) -> None:
        """Add the outputs to `values`. `compiles` is False for one operator at a time, and None to decide by use."""
        read = {name: known(values[name]) for name in self.read}
        tensors = [values[name] for name in self.tensors]
        ready = None
        try:
            if compiles is not False and self.computed and self._can_be_planned:
                key = *[x.key for x in read.values()], *[x._type for x in tensors]
                ready = self._recent.get(key) or self._prepare(
                    key, tensors, read, insists=bool(compiles or self.backend)
                )
            if ready is not None:
                values.update(zip(self.computed, ready.program(*tensors), strict=True))
                values.update(ready.shapes)
        except _NODE_ERRORS:
            if not self.backend:
                self.interpret(tensors, read)  # It raises the same, with plain sizes, and says in which node.
            raise
        if ready is None:
            values.update(self.interpret(tensors, read))

    def interpret(self, tensors: Sequence[Tensor], read: Mapping[str, Known]) -> dict[str, Any]:
        """The outputs, one operator at a time."""
        values = self.constants | dict(read) | dict(zip(self.tensors, tensors, strict=True))
        remembered: dict[Any, Any] = {}
        for node, finished in self._steps:
            is_arithmetic = node in self.arithmetic
            results = evaluate_while_planning(node, values, remembered) if is_arithmetic else evaluate(node, values)
            values.update(zip(node.outputs, results, strict=False))
            for name in finished:
                del values[name]
        return {name: values[name] for name in self.outputs}

    def _prepare(
        self, key: Hashable, tensors: Sequence[Tensor], read: Mapping[str, Known], insists: bool
    ) -> Ready | None:
        sizes = [size for x in tensors for size in x.shape]
        sizes += [number for x in read.values() if _holds_sizes(x) for number in x.numbers]
        kind = (
            *[(x.dtype, x.ndim) for x in tensors],
            *[(x.dtype, x.shape) if _holds_sizes(x) else x.key for x in read.values()],
        )
        with self._lock, as_eager_code(), collector_paused():
            ready = next(filter(None, (plan.at(sizes) for own, plan in self.plans if own == kind)), None)
            if ready is None:
                if not insists and not self._is_worth_a_plan(key):
                    return None
                if (plan := self._new_plan(tensors, read)) is None:
                    self._can_be_planned = False
                    return None
                self.plans = [*self.plans[1 - _MOST_PLANS :], (kind, plan)]
                ready = plan.at(sizes)
                assert ready is not None
            if len(self._recent) >= _MOST_RECENT:
                del self._recent[next(iter(self._recent))]
            self._recent[key] = ready
        return ready

    def _new_plan(self, tensors: Sequence[Tensor], read: Mapping[str, Known]) -> Plan | None:
        # NumPy may reject a symbol in any way. A real fault is raised again with plain numbers.
        with contextlib.suppress(Exception):
            return Plan(self, tensors, read, is_symbolic=True)
        with contextlib.suppress(DataDependentError):
            return Plan(self, tensors, read, is_symbolic=False)
        return None

    def _is_worth_a_plan(self, key: Hashable) -> bool:
        if len(self.plans) < _PLANS_MADE_AT_ONCE:
            return True
        runs = self._misses[key] = self._misses.pop(key, 0) + 1
        if len(self._misses) > _MOST_RECENT:
            del self._misses[next(iter(self._misses))]
        return runs >= _RUNS_TO_PLAN


def with_last_uses(steps: Sequence[Any], kept: Collection[str]) -> list[tuple[Any, list[str]]]:
    """Each node or stage, with the values that nothing after it needs."""
    last = {name: step for step in steps for name in step.uses}
    return [(step, [name for name in step.uses if last[name] is step and name not in kept]) for step in steps]


def cut(nodes: Sequence[Node], arithmetic: Collection[Node]) -> Iterator[Node | list[Node]]:
    """Each stage's nodes, and between them the nodes that belong to none."""
    stage: list[Node] = []
    from_data: set[str] = set()
    for node in nodes:
        assert node.translation is not None
        # An Identity may pass on a sequence, which no plan can hold.
        is_alone = node.translation.eager or node.op == "Identity"
        if stage and (is_alone or not from_data.isdisjoint(reads_of(node))):
            yield stage
            stage, from_data = [], set()
        if is_alone:
            yield node
            continue
        stage.append(node)
        if node not in arithmetic:
            from_data.update(node.outputs)
    if stage:
        yield stage
