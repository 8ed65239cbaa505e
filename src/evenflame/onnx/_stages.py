"""Cut a graph into stages, in each of which every shape follows from what is known when the stage starts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from evenflame._codegen.forking import Lock
from evenflame._compiler.runtime.backends import Backend
from evenflame._compiler.runtime.chaining import CannotChain, Chain
from evenflame._compiler.runtime.executable import Executable
from evenflame._compiler.tracing.capture import capture
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame.onnx._evaluation import evaluate, evaluate_shape_arithmetic
from evenflame.onnx._graph import Node
from evenflame.onnx._known import Known, as_eager_code, known

_MOST_PLANS = 128
_MOST_BYTES_OF_CHAINS = 8 << 20  # Convolutions' tables grow with their inputs.
# Compiling costs as much as hundreds of runs save, so it waits for a sign that these shapes will come again.
_RUNS_IN_A_ROW_TO_COMPILE = 3
_RUNS_TO_COMPILE = 300


class Plan:
    """A stage, for one set of shapes."""

    def __init__(self) -> None:
        self.shapes: dict[str, Known] | None = None
        """The results of shape arithmetic that other nodes read."""
        self.chain: Callable[..., list[Tensor]] | None = None
        self.executable: Executable | None = None
        self.runs = 0


class Stage:
    """It runs as a chain of its operators' own plans, and is compiled once its shapes repeat. The bits are the same."""

    def __init__(
        self,
        nodes: Sequence[Node],
        arithmetic: Collection[Node],
        wanted: Collection[str],
        constants: Mapping[str, Any],
        backend: Backend | None,
    ) -> None:
        self.nodes, self.arithmetic, self.backend = nodes, {node for node in nodes if node in arithmetic}, backend
        made = {name: node for node in nodes for name in node.outputs if name}
        used = dict.fromkeys(name for node in nodes for name in node.uses if name not in made)
        self.constants = {name: constants[name] for name in used if name in constants}
        self.uses = [name for name in used if name not in constants]
        read = {name for node in nodes for name in (_values_needed(node) if node in arithmetic else _reads(node))}
        self.read = [name for name in self.uses if name in read]
        self.tensors = [name for name in self.uses if name not in read]
        self.outputs = [name for name in made if name in wanted]
        self.computed = [name for name in self.outputs if made[name] not in arithmetic]
        self.work = [node for node in nodes if node not in arithmetic]
        needed = {*self.outputs, *(name for node in self.work for name in node.uses)}
        self.shapes = [name for name in made if name in needed and made[name] in arithmetic]
        self._first_steps = with_last_uses(nodes, {*self.outputs, *self.shapes})
        self._later_steps = with_last_uses(self.work, self.outputs)
        self._plans: dict[Hashable, Plan] = {}
        self._lock = Lock()
        self.latest: Plan | None = None
        self._streak = 0

    def run(self, values: dict[str, Any], compiles: bool | None) -> None:
        """Add the outputs to `values`. `compiles` is False for one operator at a time, and None to decide by use."""
        read = {name: known(values[name]) for name in self.read}
        tensors = [values[name] for name in self.tensors]
        plan = self._plan_for((*[x.key for x in read.values()], *[(x.shape, x.dtype) for x in tensors]))
        is_hot = self._streak >= _RUNS_IN_A_ROW_TO_COMPILE or plan.runs >= _RUNS_TO_COMPILE
        if compiles is False or not self.computed:
            results = self._interpret(plan, read, tensors)
        elif compiles or is_hot or plan.executable or self.backend:
            results = self._run_program(plan.executable or self._compile(plan, read, tensors), plan, read, tensors)
        else:
            results = self._run_program(plan.chain or self._chain(plan, read, tensors), plan, read, tensors)
        values.update(zip(self.computed, results, strict=True))
        assert plan.shapes is not None
        values.update({name: plan.shapes[name] for name in self.outputs if name in plan.shapes})

    def _plan_for(self, key: Hashable) -> Plan:
        with self._lock:
            plan = self._plans[key] = self._plans.pop(key) if key in self._plans else Plan()
            if len(self._plans) > _MOST_PLANS:
                del self._plans[next(iter(self._plans))]
            self._streak = self._streak + 1 if plan is self.latest else 1
            self.latest = plan
            plan.runs += 1
        return plan

    def _interpret(self, plan: Plan, read: dict[str, Known], tensors: Sequence[Tensor]) -> list[Tensor]:
        shapes = plan.shapes
        values = self.constants | read | dict(zip(self.tensors, tensors, strict=True)) | (shapes or {})
        for node, finished in self._first_steps if shapes is None else self._later_steps:
            run = evaluate_shape_arithmetic if node in self.arithmetic else evaluate
            values.update(zip(node.outputs, run(node, values), strict=False))
            for name in finished:
                del values[name]
        if shapes is None:
            plan.shapes = {name: known(values[name]) for name in self.shapes}
        return [values[name] for name in self.computed]

    def _run_program(self, program: Any, plan: Plan, read: dict[str, Known], tensors: Sequence[Tensor]) -> list[Tensor]:
        try:
            return program(*tensors)
        except (IndexError, RuntimeError, ZeroDivisionError):
            if not self.backend:
                self._interpret(plan, read, tensors)  # It raises the same, and says in which node.
            raise

    def _chain(self, plan: Plan, read: dict[str, Known], tensors: Sequence[Tensor]) -> Callable[..., list[Tensor]]:
        def interpret(*given: Tensor) -> list[Tensor]:
            return self._interpret(plan, read, given)

        try:
            with as_eager_code():
                plan.chain = chain = Chain(interpret, _dense_types(tensors))
        except CannotChain:
            plan.chain = interpret
            return interpret
        self._forget_old_chains(plan)
        return chain

    def _forget_old_chains(self, kept: Plan) -> None:
        size = 0
        with self._lock:
            for plan in reversed(self._plans.values()):
                if isinstance(chain := plan.chain, Chain):
                    size += chain.size
                    if size > _MOST_BYTES_OF_CHAINS and plan is not kept:
                        plan.chain = None

    def _compile(self, plan: Plan, read: dict[str, Known], tensors: Sequence[Tensor]) -> Executable:
        with as_eager_code():
            types = _dense_types(tensors)
            graph = capture(lambda *x: self._interpret(plan, read, x), types, self.tensors, self.constants).graph
            plan.executable = Executable(graph, self.backend, [x.type.new() for x in graph.outputs])
        plan.chain = None
        return plan.executable


def _dense_types(tensors: Sequence[Tensor]) -> list[TensorType]:
    return [x._type if x._type.is_dense else x._type.new() for x in tensors]


def with_last_uses(steps: Sequence[Any], kept: Collection[str]) -> list[tuple[Any, list[str]]]:
    """Each node or stage, with the values that nothing after it needs."""
    last = {name: step for step in steps for name in step.uses}
    return [(step, [name for name in step.uses if last[name] is step and name not in kept]) for step in steps]


def _reads(node: Node) -> list[str]:
    assert node.translation is not None
    return [node.inputs[at] for at in node.translation.reads if at < len(node.inputs) and node.inputs[at]]


def _values_needed(node: Node) -> Sequence[str]:
    return () if node.op in ("Shape", "Size") else node.uses


def shape_arithmetic(nodes: Sequence[Node], constants: Collection[str]) -> set[Node]:
    """The nodes that are evaluated while planning: they follow from shapes alone, and some shape follows from them."""
    static, candidates = set(constants), set()
    for node in nodes:
        if node.translation and not node.translation.eager and static.issuperset(_values_needed(node)):
            static.update(node.outputs)
            candidates.add(node)
    needed, chosen = set[str](), set()
    for node in reversed(nodes):
        if node in candidates and (not _values_needed(node) or not needed.isdisjoint(node.outputs)):
            chosen.add(node)
        needed.update(_values_needed(node) if node in chosen else _reads(node))
    return chosen


def cut(nodes: Sequence[Node], arithmetic: Collection[Node]) -> Iterator[Node | list[Node]]:
    """Each stage's nodes, and between them the nodes that belong to none."""
    stage: list[Node] = []
    from_data: set[str] = set()
    for node in nodes:
        assert node.translation is not None
        # An Identity may pass on a sequence, which no plan can hold.
        is_alone = node.translation.eager or node.op == "Identity"
        if stage and (is_alone or not from_data.isdisjoint(_reads(node))):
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
