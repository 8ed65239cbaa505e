"""Run a graph whose sizes or branches depend on its data, as one plan for each stretch between such nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._codegen.symbolic import Condition, Evaluator, names_in
from evenflame._compiler.ir.control import Cond, Control, Loop, ReadNumber
from evenflame._compiler.ir.graph import Constant, Graph, Node, Value, extract
from evenflame._compiler.ir.sizes import graph_with_sizes
from evenflame._compiler.passes.constant_folding import fold_constants
from evenflame._compiler.runtime.dynamic import DynamicExecutable
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import changed_modes
from evenflame._core.size_algebra import SizeEnvironment
from evenflame._core.tensor import Tensor

Sizes = dict[str, Any]
"""The value of each dim. A run adds those that it reads."""

_Step = Callable[[list[Any], Sizes], Sequence[Tensor]]


class UnmetCondition(Exception):
    """The graph does not hold at the sizes read so far. The run has overwritten nothing."""


class ControlFlowExecutable:
    """`environment`, which is closed here, has every dim that the graph reads, and the conditions on them."""

    def __init__(self, graph: Graph, environment: SizeEnvironment) -> None:
        self._environment, self._source = environment, graph
        try:
            self._run = self._planned(graph_with_sizes(graph, environment.simplified, infers=False))
            due: dict[str | None, list[Condition]] = {dim: [] for dim in (None, *environment.data_dims)}
            for condition in environment.conditions_beyond_ranges():
                read = [dim for dim in environment.data_dims if dim in names_in(condition[1:])]
                due[read[-1] if read else None].append(condition)
        finally:
            environment.close()
        self._checks = {dim: Evaluator(conditions, ()) for dim, conditions in due.items()}
        """The conditions that can be tested once a dim has been read. Under None are those on the inputs' sizes."""

    def __call__(self, inputs: Sequence[Tensor], sizes: Sizes) -> Sequence[Tensor]:
        self._check(None, sizes)
        with changed_modes(stack=EMPTY, grad=False):
            return self._run(list(self._source.with_draws(inputs)), sizes)

    def _check(self, dim: str | None, sizes: Sizes) -> None:
        ranges, data_dims = self._environment.ranges, self._environment.data_dims
        for name in [name for name in ranges if name not in data_dims] if dim is None else ranges.keys() & {dim}:
            if not ranges[name][0] <= sizes[name] <= ranges[name][1]:
                raise UnmetCondition
        if self._checks[dim](sizes) is None:
            raise UnmetCondition

    def _planned(self, graph: Graph) -> _Step:
        graph = graph.copy()
        fold_constants(graph)  # So that each stretch gets the constants that it needs as constants.
        steps: list[tuple[_Step, Sequence[Value], Sequence[Value]]] = []
        waiting: list[Node] = []
        for node in graph.nodes:
            if node.is_folded:
                continue
            if not isinstance(node.primitive, Control):
                waiting.append(node)
                continue
            # An operand that is folded is made by the stretch before.
            folded = [x.node for x in node.values if x.is_constant and not isinstance(x, Constant)]  # type: ignore[attr-defined]
            if waiting or folded:
                steps.append(self._stretch(*extract(graph, [*dict.fromkeys(folded), *waiting])))
            steps.append((self._control(node.primitive), node.values, node.results))
            waiting = []
        steps.append(self._stretch(*_last_part(graph, waiting)))
        last_readers = {x: step for step, taken, _ in steps for x in taken}

        def run(inputs: list[Any], sizes: Sizes) -> Sequence[Tensor]:
            known: dict[Value, Any] = dict(zip(graph.inputs, inputs, strict=True))
            for step, taken, given in steps:
                results = step([x.data if isinstance(x, Constant) else known[x] for x in taken], sizes)
                known.update(zip(given, results, strict=False))
                for x in taken:
                    if last_readers[x] is step:
                        known.pop(x, None)
            return results

        return run

    def _stretch(
        self, part: Graph, taken: Sequence[Value], given: Sequence[Value]
    ) -> tuple[_Step, Sequence[Value], Sequence[Value]]:
        for x in part.inputs:
            x.type = x.type if x.type.is_dense else x.type.new()
        plan = DynamicExecutable(part, self._environment, is_part=True)

        def run(operands: list[Any], sizes: Sizes) -> Sequence[Tensor]:
            ready = plan.at(sizes)
            assert ready is not None
            return ready(*operands)

        return run, taken, given

    def _control(self, primitive: Control) -> _Step:
        if isinstance(primitive, Cond):
            branches = self._planned(primitive.if_false), self._planned(primitive.if_true)
            return lambda operands, sizes: branches[bool(operands[0])](operands[1:], sizes)
        if isinstance(primitive, Loop):
            return self._loop(primitive)
        assert isinstance(primitive, ReadNumber)
        dim = primitive.dim
        kind = type(self._environment.dims[dim].hint)

        def read(operands: list[Any], sizes: Sizes) -> Sequence[Tensor]:
            sizes[dim] = kind(operands[0].item())
            self._check(dim, sizes)
            return operands

        return read

    def _loop(self, loop: Loop) -> _Step:
        condition, body, count = self._planned(loop.condition), self._planned(loop.body), len(loop.body.outputs)

        def run(operands: list[Any], sizes: Sizes) -> Sequence[Tensor]:
            while condition(operands, sizes)[0]:
                operands[:count] = body(operands, sizes)
            return operands[:count]

        return run


def _last_part(graph: Graph, nodes: Sequence[Node]) -> tuple[Graph, list[Value], list[Value]]:
    """As `extract`, for the part that gives all the outputs, as new tensors, and makes the updates."""
    last, inside = Graph(), set(nodes)
    last.nodes = [node for node in graph.nodes if node.is_folded or node in inside]
    made = {x for node in last.nodes for x in node.results}
    used = *(x for node in nodes for x in node.values), *graph.results, *graph.updates
    taken = list(dict.fromkeys(x for x in used if x not in made and not x.is_constant))
    last.inputs, last.outputs, last.updates = taken, graph.outputs, graph.updates  # type: ignore[assignment]
    return graph_with_sizes(last, lambda x: x, infers=False), taken, []
