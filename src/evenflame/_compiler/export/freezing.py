"""Trace a model with symbolic sizes, into templates that share one set of constants, and leave the model as it was."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.symbolic import is_symbolic
from evenflame._compiler.export.conversions import Conversions
from evenflame._compiler.export.encoding import encode_graph, literal
from evenflame._compiler.export.formulas import FormulaReader, FormulaWriter
from evenflame._compiler.export.signature import Results, Sizes, Slot, describe_results
from evenflame._compiler.export.templates import Template
from evenflame._compiler.ir.graph import Constant, Graph
from evenflame._compiler.tracing.callers import is_running, user_line
from evenflame._compiler.tracing.capture import DataDependentError, capture, window_key
from evenflame._core.mapped_files import release_pages
from evenflame._core.size_algebra import NO_LIMIT, SizeEnvironment
from evenflame._core.tensor import Tensor
from evenflame._ops.digests import digest
from evenflame.nn.modules.module import Module


@contextlib.contextmanager
def restoring(model: Any) -> Iterator[None]:
    """Undo what a call does to the attributes of a module and those below it."""
    modules = list(model.modules()) if isinstance(model, Module) else []
    tables: list[Any] = [table for x in modules for table in (vars(x), x._parameters, x._buffers)]
    copies = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, copy in zip(tables, copies, strict=True):
            for name in table.keys() - copy.keys():
                del table[name]
            table.update(copy)


class Side(NamedTuple):
    """One trace: the template for the sizes that meet its conditions, or the error that the model raises at them."""

    environment: SizeEnvironment
    template: Template | None
    error: Exception | None


class Origin(NamedTuple):
    """Where a condition arose."""

    line: str
    is_in_shape_rule: bool


class Freezer:
    """`call(tensors)` runs the model on one tensor for each slot. `declare(environment, sizes)` gives the symbols."""

    def __init__(
        self,
        model: Any,
        call: Callable[[Sequence[Tensor]], Any],
        slots: Sequence[Slot],
        declare: Callable[[SizeEnvironment, Sizes], Sizes],
        named: Mapping[str, Tensor],
        rewrite: Callable[[Graph], None] | None = None,
    ) -> None:
        self.model, self.call, self.slots, self.declare = model, call, slots, declare
        self.named, self.rewrite = named, rewrite
        self.constants: list[Constant] = []
        self.state: list[Constant] = []
        self.results: Results | None = None
        self._positions: dict[Hashable, int] = {}
        self._originals: list[Tensor] = []
        self._state_windows: list[Hashable] = []
        self._conversions = Conversions()
        self._ignores_ones = True

    def side_at(self, sizes: Sizes) -> Side:
        """Trace at some sizes. That is done again where a first try shows how to keep them symbolic."""
        settings = len(self._conversions.found), self._ignores_ones
        is_first = self.results is None
        side = self._trace(sizes)
        while side.template and settings != (settings := (len(self._conversions.found), self._ignores_ones)):
            results = self.results
            if is_first:
                self.results = None  # A size that was returned as a plain number may now be a symbol.
            again = self._trace(sizes)
            if settings[1] and not _same_at_the_example(again.template, side.template):
                # The stand-ins changed what the model does, as they would if it asked whether `type(x) is int`.
                self._conversions.found.clear()
                self.results = results
                break
            side = again
        return side

    def _trace(self, sizes: Sizes) -> Side:
        environment = SizeEnvironment(ignores_ones=self._ignores_ones)

        def find_origin(is_fix: bool) -> Origin:
            if is_fix:
                self._conversions.notice()
            else:
                self._conversions.notice_comparison()
            return Origin(user_line(), is_running("infer"))

        environment.find_origin, environment.data_hints = find_origin, sizes
        try:
            graph = self._capture(environment, sizes)
            return Side(environment, self._template(graph, environment), None)
        except DataDependentError:
            raise
        except Exception as error:
            return Side(environment, None, error)
        finally:
            environment.find_origin = None
            environment.close()

    def _capture(self, environment: SizeEnvironment, sizes: Sizes) -> Graph:
        described: list[Results] = []

        def flat_call(*tensors: Tensor) -> list[Tensor]:
            outputs: list[Tensor] = []
            described.append(describe_results(self.call(tensors), outputs))
            return outputs

        symbols = self.declare(environment, sizes)
        with restoring(self.model), self._conversions.symbolic():
            types, names = [slot.type_at(symbols) for slot in self.slots], [slot.name for slot in self.slots]
            captured = capture(flat_call, types, names, self.named, environment=environment)
        self._ignores_ones &= not captured.depends_on_layouts
        if self.rewrite:
            self.rewrite(captured.graph)
        windows: list[Hashable] = list(map(window_key, captured.state))
        if self.results is None:
            self.results, self._state_windows = described[0], windows
            values = captured.graph.inputs[len(self.slots) :]
            self.state = [Constant(x.clone(), value.name) for x, value in zip(captured.state, values, strict=False)]
        elif described[0] != self.results or windows != self._state_windows:
            raise RuntimeError("its results hold other Python values, or it has other state")
        return captured.graph

    def _template(self, graph: Graph, environment: SizeEnvironment) -> Template:
        writer = FormulaWriter()

        def number(x: Any) -> Any:
            x = environment.simplified(x)
            return {"number": writer.position_of(x)} if is_symbolic(x) else literal(x)

        skeleton = encode_graph(graph, self._position_of, number)
        conditions = [[x.relation, *map(writer.formula_of, x[1:])] for x in environment.conditions_beyond_ranges()]
        box = {dim: (least, None if most == NO_LIMIT else most) for dim, (least, most) in environment.ranges.items()}
        example = {dim: x.hint for dim, x in environment.dims.items()}
        return Template(box, skeleton, writer.formulas, conditions, example, environment.data_dims)

    def _position_of(self, constant: Constant) -> int:
        """A tensor that each call makes anew from Python data is known again by its contents."""
        x = constant.data
        if (key := window_key(x)) not in self._positions:
            self._originals.append(x)  # So that its storage's id is not reused.
            contents = key if constant.name else (digest(x), x._type)
            if contents not in self._positions:
                self._positions[contents] = len(self.constants)
                self.constants.append(Constant(x.clone(), constant.name))
                release_pages(x._storage)
            self._positions[key] = self._positions[contents]
        return self._positions[key]


def _same_at_the_example(first: Template | None, second: Template) -> bool:
    def filled_in(data: Any, reader: FormulaReader) -> Any:
        if isinstance(data, dict) and data.keys() == {"number"}:
            return literal(reader.number(data["number"]))
        if isinstance(data, dict):
            return {key: filled_in(item, reader) for key, item in data.items()}
        return [filled_in(item, reader) for item in data] if isinstance(data, list) else data

    if first is None:
        return False
    graphs = [filled_in(x.skeleton, FormulaReader(x.formulas, x.example or {})) for x in (first, second)]
    # A fixed size lets a trace skip copies and views that change nothing, so only the arithmetic must agree.
    steps = [[node for node in graph["nodes"] if "pointwise" in node[0]] for graph in graphs]
    numbers = [[[x for x in node if not (isinstance(x, dict) and "value" in x)] for node in nodes] for nodes in steps]
    return numbers[0] == numbers[1]
