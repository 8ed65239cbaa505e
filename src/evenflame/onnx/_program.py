"""A graph made ready to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evenflame._codegen.forking import cached_property
from evenflame._compiler.runtime.backends import Backend
from evenflame._compiler.runtime.collector import collector_paused
from evenflame._compiler.runtime.watching import watching
from evenflame._core.shortcuts import shortcuts
from evenflame._core.tensor import Tensor
from evenflame.onnx._evaluation import evaluate
from evenflame.onnx._graph import Definition, Graph, Node, ValueInfo
from evenflame.onnx._known import as_eager_code, known
from evenflame.onnx._shape_arithmetic import shape_arithmetic
from evenflame.onnx._simplify import simplified
from evenflame.onnx._stages import Stage, cut, with_last_uses

_MOST_DEFINITIONS = 64
_MANY_STEPS = 16


@dataclass(frozen=True)
class Engines:
    backend: Backend | None = None
    fallback: Callable[[Sequence[Node], Sequence[str], Mapping[str, Any]], list[Node]] | None = None
    """Given nodes, outputs and constants, it replaces the nodes that we cannot run."""


class RunSettings(NamedTuple):
    compiles: bool | None = None
    """False for one operator at a time, True to compile at once, and None to decide by use."""
    checkpoint: Callable[[], None] | None = None
    """It is called before each step, and stops the run by raising."""


class Program:
    @collector_paused()
    def __init__(self, graph: Graph, constants: Mapping[str, Any], engines: Engines) -> None:
        """`constants` includes those of enclosing graphs, and no default that is overridden."""
        self.graph, constants = graph, dict(constants)
        self.outputs = outputs = [x.name for x in graph.outputs]
        with as_eager_code():
            nodes = engines.fallback(graph.nodes, outputs, constants) if engines.fallback else graph.nodes
            self.nodes = nodes = simplified(nodes, outputs, constants, graph.is_ours)
            arithmetic = shape_arithmetic(nodes, constants)
            constants |= {x: known(constants[x]) for node in arithmetic for x in node.uses if x in constants}
        steps: list[Stage | LoneNode] = []
        wanted = set(outputs)
        for part in reversed(list(cut(nodes, arithmetic))):
            if isinstance(part, Node):
                steps.append(LoneNode(part, constants, engines))
            else:
                steps.append(Stage(part, arithmetic, wanted, constants, graph.inputs, engines.backend))
            wanted.update(steps[-1].uses)
        if len(steps) >= _MANY_STEPS and shortcuts.key_of is None:
            shortcuts.start()  # Its calls between stages would soon do that, in the middle of some request.
        self.steps = with_last_uses(steps[::-1], outputs)
        self.constants = {name: constants[name] for name in wanted if name in constants}

    def run(self, inputs: Mapping[str, Any], settings: RunSettings) -> tuple[Any, ...]:
        values = self.constants | inputs  # type: ignore[operator]
        for step, finished in self.steps:
            if settings.checkpoint:
                settings.checkpoint()
            if isinstance(step, Stage):
                step.run(values, settings.compiles)
            else:
                step.run(values, settings)
            for name in finished:
                del values[name]
        return tuple(values[name] for name in self.outputs)


class LoneNode:
    """A node that belongs to no stage, and the programs of its graphs."""

    def __init__(self, node: Node, constants: Mapping[str, Any], engines: Engines) -> None:
        self.node, self.uses, self.engines = node, node.uses, engines
        self.programs: dict[Any, Program] = {
            name: Program(graph, {x: constants[x] for x in graph.captures if x in constants} | graph.constants, engines)
            for name, graph in node.subgraphs.items()
        }

    def run(self, values: dict[str, Any], settings: RunSettings) -> None:
        node, outputs = self.node, self.node.outputs
        programs = {name: self.programs[name] for name in node.subgraphs}
        if isinstance(definition := node.attributes.get("body"), Definition):
            programs["body"], outputs = self._defined(definition, values), tuple(filter(None, outputs))
        bodies = {name: _Body(program, values, settings) for name, program in programs.items()}
        if watching.breaks is not None and node.op != "Identity":
            watching.breaks.append((str(node), "it runs between compiled stages"))
        results = evaluate(node, values, bodies)
        if len(results) < len(outputs):
            raise ValueError(f"{node} has {len(outputs)} outputs, but gives only {len(results)}.")
        values.update(zip(outputs, results, strict=False))

    def _defined(self, definition: Definition, values: Mapping[str, Tensor]) -> Program:
        types = tuple((values[name].dtype, values[name].shape) if name else None for name in self.node.inputs)
        if (program := self.programs.get(types)) is None:
            if len(self.programs) >= _MOST_DEFINITIONS:
                self.programs.clear()
            graph = definition.graph_for(types)
            program = self.programs[types] = Program(graph, graph.constants, self.engines)
        return program


@dataclass(frozen=True)
class _Body:
    program: Program
    outer: Mapping[str, Any]
    settings: RunSettings

    @property
    def outputs(self) -> Sequence[ValueInfo]:
        return self.program.graph.outputs

    @cached_property
    def _captured(self) -> dict[str, Any]:
        return {name: self.outer[name] for name in self.program.graph.captures}

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        declared = self.program.graph.inputs
        if len(inputs) != len(declared):
            raise ValueError(f"its graph takes {len(declared)} inputs, but is given {len(inputs)}.")
        return self.program.run(
            self._captured | {x.name: y for x, y in zip(declared, inputs, strict=True)}, self.settings
        )
