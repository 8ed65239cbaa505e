"""A frozen model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._codegen.forking import Lock
from evenflame._compiler.export.encoding import decode_graph
from evenflame._compiler.export.formulas import FormulaReader
from evenflame._compiler.export.signature import Range, Results, Signature, Sizes
from evenflame._compiler.export.templates import Template, sizes_text
from evenflame._compiler.ir.graph import Constant, Graph
from evenflame._compiler.ir.interpreter import interpret
from evenflame._compiler.runtime.collector import collector_paused
from evenflame._compiler.runtime.control_flow import ControlFlowExecutable, UnmetCondition
from evenflame._compiler.runtime.dynamic import DynamicExecutable
from evenflame._compiler.runtime.executable import Executable, Runnable
from evenflame._core import graph as autograd
from evenflame._core.generator import default_generator
from evenflame._core.interpreters import LazyTracer
from evenflame._core.modes import bypassing, changed_modes, modes
from evenflame._core.size_algebra import SizeEnvironment
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame.nn.modules.module import Module

_MOST_PLANS = 32
_MOST_RECENT = 16


class ExportedProgram:
    """A graph that owns its constants and needs none of the model's Python. Call it as the model was called."""

    __module__ = "evenflame.export"
    _runs_a_graph = True

    def __init__(
        self,
        signature: Signature,
        results: Results,
        templates: Sequence[Template],
        constants: Sequence[Constant],
        state: Sequence[Constant],
        example: Sizes,
    ) -> None:
        self._signature, self._results, self._templates, self._example = signature, results, templates, example
        self._constants = constants
        self._state = state
        """Tensors that each call overwrites, such as running statistics."""
        self._plans: list[DynamicExecutable] = []
        self._recent: dict[tuple[TensorType, ...], Runnable] = {}
        self._lock = Lock()
        self._depends_on_data = any(map(_depends_on_data, templates))
        self._controlled: dict[int, ControlFlowExecutable] = {}
        """By the position of its template."""

    def __reduce__(self) -> tuple[Any, ...]:
        from evenflame._compiler.export.archive import from_bytes, to_bytes

        return from_bytes, (to_bytes(self),)

    @property
    def graph(self) -> Graph:
        """The graph for the example inputs' sizes, before any optimisation. Sizes that depend on data are symbols."""
        if (template := self._template_for(self._example)).data_dims:
            graph, environment = self._symbolic_graph(template.nearest(self._example), template)
            environment.close()
            return graph
        return self._graph_at(self._example)

    @property
    def state_dict(self) -> dict[str, Tensor]:
        """Copies of the parameters and buffers that the program holds."""
        return {x.name: x.data.clone() for x in (*self._constants, *self._state) if x.name}

    @property
    def range_constraints(self) -> dict[str, Range]:
        """The least and the most, or None, that each dynamic size may be."""
        return dict(self._signature.ranges)

    def module(self) -> Module:
        """Return a module that calls this program."""
        return _ExportedModule(self)

    def __str__(self) -> str:
        ranges = [f"dim {dim}: {least} to {most or 'any'}" for dim, (least, most) in self._signature.ranges.items()]
        return "\n".join([*ranges, str(self.graph)])

    def _template_for(self, sizes: Sizes) -> Template:
        objections = []
        for template in self._templates:
            if (objection := template.objection(sizes)) is None:
                return template
            objections.append(objection)
        _, nearest = max(objections, key=lambda objection: objection[0])
        raise RuntimeError(
            f"the exported program does not accept {sizes_text(sizes)}: it needs {nearest}. The model raised an "
            "error otherwise, or was not traced there."
        )

    def _graph_at(self, sizes: Sizes, template: Template | None = None) -> Graph:
        """The sizes may be symbols."""
        template = template or self._template_for(sizes)
        inputs = [(slot.type_at(sizes), slot.name) for slot in self._signature.slots]
        graph = decode_graph(
            template.skeleton,
            inputs + [(x.type, x.name) for x in self._state],
            self._constants,
            FormulaReader(template.formulas, template.completed(sizes)).number,
        )
        graph.verify()
        return graph

    def _executable_for(self, tensors: Sequence[Tensor]) -> Runnable:
        key = tuple([x._type for x in tensors])
        if (found := self._recent.get(key)) is None:
            sizes = self._signature.sizes_of(tensors)
            with self._lock:
                found = self._planned_at(sizes)
                if len(self._recent) >= _MOST_RECENT:
                    del self._recent[next(iter(self._recent))]
                self._recent[key] = found
        return found

    def _planned_at(self, sizes: Sizes) -> Runnable:
        if not sizes:
            return next(iter(self._recent.values()), None) or Executable(self._graph_at(sizes))
        for plan in self._plans:
            if (found := plan.at(sizes)) is not None:
                return found
        with collector_paused():
            plan = DynamicExecutable(*self._symbolic_graph(sizes, self._template_for(sizes)))
            plan.look_ahead()
        self._plans = [plan, *self._plans[: _MOST_PLANS - 1]]
        found = plan.at(sizes)
        assert found is not None
        return found

    def _symbolic_graph(self, sizes: Sizes, template: Template) -> tuple[Graph, SizeEnvironment]:
        """A template's graph, with these sizes for hints, and an environment that holds all its conditions."""
        environment = SizeEnvironment()
        try:
            return self._graph_at(template.declare(environment, sizes), template), environment
        except BaseException:
            environment.close()
            raise

    def _run_on_data(self, inputs: Sequence[Tensor], sizes: dict[str, Any]) -> Sequence[Tensor]:
        """Where a size that is read turns out to take another side of a branch, start again with that side's graph."""
        if modes.stack.transforms:
            raise NotImplementedError("a program whose sizes or branches depend on data cannot run under a transform.")
        if modes.stack.tracer is not None:
            modes.stack.tracer.finish()
        for position, template in enumerate(self._templates):
            if not template.covers(sizes):
                continue
            with self._lock, bypassing(LazyTracer):
                if position not in self._controlled:
                    graph, environment = self._symbolic_graph(template.example or sizes, template)
                    self._controlled[position] = ControlFlowExecutable(graph, environment)
            draws = default_generator._draws
            try:
                return self._controlled[position](inputs, sizes)
            except UnmetCondition:
                default_generator._draws = draws
        self._template_for(sizes)  # It raises, with the condition.
        raise RuntimeError(f"the exported program has no graph for {sizes_text(sizes)}.")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = self._signature.tensors_of(args, kwargs)
        inputs = [*tensors, *(x.data for x in self._state)]
        outputs: Sequence[Tensor]
        if self._depends_on_data:
            outputs = self._run_on_data(inputs, self._signature.sizes_of(tensors))
        elif modes.stack.tracer is None and not modes.stack.sees_inside_graphs:
            outputs = self._executable_for(tensors)(*inputs)
        else:
            with changed_modes(grad=False):
                outputs = [x.clone() for x in interpret(self._graph_at(self._signature.sizes_of(tensors)), inputs)]
        if modes.grad and any(x.requires_grad for x in tensors):
            node = _Frozen([autograd.edge_of(x) for x in tensors], [x._type for x in outputs])
            for at, x in enumerate(outputs):
                autograd.attach(x, node, at)
        return self._results.made_from(outputs)


def _depends_on_data(template: Template) -> bool:
    return bool(template.data_dims) or any("graphs" in node[0] for node in template.skeleton["nodes"])


class _Frozen(autograd.Node):
    def backward(self, grads: autograd.Gradients, needs: Sequence[bool]) -> autograd.Gradients:
        raise NotImplementedError("an exported program has no gradient. Train with evenflame.compile.")


class _ExportedModule(Module):
    _runs_a_graph = True

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self.program = program

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.program(*args, **kwargs)
