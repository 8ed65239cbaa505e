"""Make a graph from a function and example inputs, without computing anything that depends on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.symbolic import fixed, names_in
from evenflame._compiler.ir.control import ReadNumber
from evenflame._compiler.ir.graph import Constant, Graph, Input, Value
from evenflame._compiler.ir.interpreter import evaluate
from evenflame._compiler.ir.primitives import Relayout
from evenflame._compiler.ir.sizes import graph_with_sizes, symbols_of, with_sizes
from evenflame._compiler.passes.dead_code import remove_dead_code
from evenflame._compiler.tracing.callers import user_line
from evenflame._compiler.tracing.functionalization import Functional, sources_of
from evenflame._compiler.tracing.subgraphs import trace_cond, trace_loop
from evenflame._compiler.tracing.trace import Trace, pending_tensor
from evenflame._core import dtypes
from evenflame._core.devices import preserve_format
from evenflame._core.execution import KernelRunner, Runner, SymbolStorage, ViewRunner
from evenflame._core.generator import Generator, default_generator
from evenflame._core.interpreters import EMPTY, LazyTracer, Observer
from evenflame._core.modes import changed_modes
from evenflame._core.primitive import Primitive
from evenflame._core.size_algebra import NO_LIMIT, SizeEnvironment
from evenflame._core.storage import Pending, Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import CPU, NUMBER_TYPES, TensorType
from evenflame._ops.conversion import Convert
from evenflame._ops.views import AsStrided

_MOST_NUMBERS_READ = 256


class DataDependentError(RuntimeError):
    """Python needed the values of a tensor that depends on an input, which a graph cannot express."""

    __module__ = "evenflame.export"


class Captured(NamedTuple):
    graph: Graph
    state: list[Tensor]
    """Tensors from outside that the function overwrites. They follow the given inputs among the graph's."""
    depends_on_layouts: bool = False
    """Whether it writes to a tensor that `contiguous` or `reshape` copied, and so would not have at other strides."""


def capture(
    function: Callable[..., Sequence[Tensor]],
    examples: Sequence[Tensor | TensorType],
    input_names: Sequence[str] = (),
    constant_names: Mapping[str, Tensor] | None = None,
    draws: Sequence[tuple[int, int]] = (),
    environment: SizeEnvironment | None = None,
    outer: _Capturing | None = None,
) -> Captured:
    """The graph of `function(*tensors)`, for tensors of the examples' types. It returns a sequence of tensors.

    Every other tensor that it reads becomes a `Constant`, which shares that tensor's memory. It may read the values
    of whatever does not depend on the inputs. Nothing that it overwrites really changes. `draws` are earlier
    ones that it uses, which become inputs as its own do. With an `environment`, a number that it reads from a tensor
    that depends on the inputs becomes a new dim there, and `cond` and `while_loop` become nodes. `outer` is for those.
    """
    trace, unknown = _Capturing(environment, outer), _Unknown()
    trace.earlier_draws = draws
    types = [x if isinstance(x, TensorType) else x._type for x in examples]
    inputs = [pending_tensor(type.changed(place=CPU), unknown) for type in types]
    trace.names = {window_key(x): name for name, x in (constant_names or {}).items()} | (outer.names if outer else {})
    trace.input_names = {id(x._storage): name for x, name in zip(inputs, input_names, strict=False)}
    trace.inputs = {id(x._storage) for x in inputs}
    for x in inputs:
        trace.find(x)
    try:
        with changed_modes(stack=EMPTY.plus(trace).plus(trace.draws), grad=False):
            numbers = [trace.find(x) for x in function(*inputs)]
        functional, state = trace.functional()
        functional.graph.outputs = [functional.tensor(number) for number in numbers]
        remove_dead_code(functional.graph)
        return Captured(functional.graph, state, trace.depends_on_layouts)
    finally:
        trace.kept.clear()
        trace.draws.undo()


def window_key(x: Tensor) -> tuple[Any, ...]:
    """Equal for tensors that show the same memory in the same way."""
    return id(x._storage), x._offset, x._type


def _refuse() -> DataDependentError:
    return DataDependentError(
        f"{user_line()}: this needs the values of a tensor that depends on the inputs, so it cannot be frozen into "
        "one graph. Use cond, while_loop or where in place of control flow, or use evenflame.compile."
    )


class _Unknown(LazyTracer):
    def settle(self, storage: Storage) -> None:
        raise _refuse()


class _Draws(Observer):
    """Draws from the default generator are made afresh on each run. Those of a seed set inside are constants."""

    def __init__(self) -> None:
        self.fresh: list[tuple[int, int]] = []
        self._seeded: set[Generator] = set()

    def used_state(self, generator: Generator) -> None:
        if generator is default_generator:
            raise NotImplementedError(f"{user_line()}: a graph cannot read or set the default generator's state.")
        self._seeded.add(generator)

    def drew(self, generator: Generator, draw: tuple[int, int]) -> None:
        if generator is default_generator:
            self.fresh.append(draw)
        elif generator not in self._seeded:
            raise NotImplementedError(f"{user_line()}: a graph can draw only from the default generator.")

    def undo(self) -> None:
        default_generator._draws -= len(self.fresh)


class _Capturing(Trace):
    """Tells tensors apart by identity where it can: windows that coincide at one size may not at another."""

    def __init__(self, environment: SizeEnvironment | None, outer: _Capturing | None) -> None:
        super().__init__()
        self.environment, self.outer = environment, outer
        self.kept: list[Tensor] = []
        self.draws = _Draws()
        self.earlier_draws: Sequence[tuple[int, int]] = ()
        self.names: dict[Any, str] = {}
        self.input_names: dict[int, str] = {}
        self.inputs: set[int] = set()
        self.depends_on_layouts = False
        self._relaid: set[int] = set()

    def find(self, x: Tensor) -> int:
        if x._type.place is not CPU:
            raise NotImplementedError(f"only CPU tensors can be frozen into a graph, but one is on {x.device}.")
        known = self.tensors.get((id(x), window_key(x)))
        return super().find(x) if known is None else known

    def number(self, x: Tensor) -> int:
        self.kept.append(x)
        number = self.tensors[id(x), window_key(x)] = super().number(x)
        return number

    def views(self, runner: ViewRunner, operands: Sequence[Any]) -> Any:
        """Only `as_strided` can leave its storage. Checking the others would record conditions that always hold."""
        if type(runner.view) is AsStrided:
            return runner.run(operands)
        (x,) = operands
        views = tuple(make_tensor(x._storage, x._offset + skip, window) for skip, window in runner.windows)
        for view in views:
            view._counter = x._counter
        return views if runner.single is None else views[0]

    def trace(self, runner: Runner, operands: Sequence[Any]) -> Any:
        result = super().trace(runner, operands)
        if type(runner) is KernelRunner and type(copy := runner.recipe[0]) is Convert:
            source = operands[0]._type
            if copy.memory_format is not preserve_format and copy.dtype is source.dtype and source.is_symbolic:
                self._relaid.update(() if source.is_contiguous else (id(operands[0]._storage), id(result._storage)))
        return result

    def trace_write(self, runner: Runner, operands: Sequence[Any], targets: Sequence[Tensor]) -> None:
        super().trace_write(runner, operands, targets)
        self.depends_on_layouts |= any(id(x._storage) in self._relaid for x in targets)

    def _add_step(self, runner: Runner, operands: Sequence[Any]) -> None:
        is_symbol = [isinstance(x, Tensor) and type(x._storage) is SymbolStorage for x in operands]
        super()._add_step(
            runner, [x._storage.symbol if flag else x for x, flag in zip(operands, is_symbol, strict=True)]
        )

    def holds_whole(self, storage: Storage) -> bool:
        return id(storage) in self.inputs

    def run_now(self, run: Any, *arguments: Any) -> Any:
        raise NotImplementedError(f"{user_line()}: only operators on plain CPU tensors can be frozen into a graph.")

    def functional(self) -> tuple[Functional, list[Tensor]]:
        sources, state = sources_of(self)[0], []

        def source(graph: Graph, position: int, is_written: bool) -> Value:
            x = sources[position]
            if id(x._storage) in self.inputs:
                return graph.add_input(x._type, self.input_names.get(id(x._storage), ""))
            name = self.names.get(window_key(x), "")
            if is_written:
                state.append(x)
            return graph.add_input(x._type, name) if is_written else Constant(x, name)

        draws = {draw: [Input(NUMBER_TYPES[int]) for _ in draw] for draw in (*self.earlier_draws, *self.draws.fresh)}
        numbers: list[Any] = list(self.numbers)
        for at in list(self.draw_positions())[::2]:
            numbers[at : at + 2] = draws.get(tuple(numbers[at : at + 2]), numbers[at : at + 2])
        functional = Functional(self, source, lambda _, position: numbers[position])
        functional.graph.inputs += [x for pair in draws.values() for x in pair]
        functional.graph.draws = len(draws)
        return functional, state

    def _is_input_or_state(self, storage: Storage) -> bool:
        return id(storage) in self.inputs or (self.slots.get(id(storage)) in self.written and not self.made(storage))

    def _graph_of(self, storage: Storage) -> tuple[Graph, TensorType]:
        """The nodes that give what a storage made here holds now, and its layout."""
        functional, _ = self.functional()
        graph, (value, type) = functional.graph, functional.storage(self.slots[id(storage)])
        graph.outputs, graph.updates = [*graph.add(Relayout(type.strides), value)], {}
        remove_dead_code(graph, keep_effects=False)
        return graph, type

    def _reads_inputs(self, graph: Graph) -> bool:
        if any(isinstance(x, Input) for node in graph.nodes for x in node.operands):
            return True
        if self.environment and self.environment.data_dims:
            symbols = [x for node in graph.nodes for x in symbols_of(node)]
            if not set(self.environment.data_dims).isdisjoint(names_in(symbols)):
                return True
        return self.outer is not None and any(self.outer.has_symbols_for(x.data) for x in graph.constants)

    def has_symbols_for(self, x: Tensor) -> bool:
        if self.environment is None or x._type.place is not CPU or x.dtype.is_complex:
            return False
        if not self.made(x._storage):
            return self._is_input_or_state(x._storage) or (self.outer is not None and self.outer.has_symbols_for(x))
        graph, _ = self._graph_of(x._storage)
        return self._reads_inputs(graph) or any(map(symbols_of, graph.nodes))

    def symbol_for(self, x: Tensor, least: int | None = None, most: int | None = None) -> Any:
        assert self.environment is not None
        if len(self.environment.data_dims) >= _MOST_NUMBERS_READ:
            raise DataDependentError(
                f"{user_line()}: the model reads over {_MOST_NUMBERS_READ} numbers from its tensors. Write a loop on "
                "them with while_loop, or use evenflame.compile."
            )
        if x.dtype is dtypes.bool:
            least, most = 0, 1
        kind = float if x.dtype.is_floating_point else int
        symbol = self.environment.data_symbol(
            kind, -NO_LIMIT if least is None else least, NO_LIMIT if most is None else most
        )
        self.add_node(ReadNumber(symbol.definition[1], symbol), [x.view(())])
        return symbol != 0 if x.dtype is dtypes.bool else symbol

    def add_node(self, primitive: Primitive, operands: Sequence[Tensor]) -> Any:
        """Not through the dispatch point, whose cache of runners would keep a subgraph's weights alive."""
        types = [x._type for x in operands]
        return self.trace(KernelRunner(primitive, types, primitive.infer(*types), None), operands)

    def changes(self, x: Tensor) -> bool:
        storage = x._storage
        return (
            self.made(storage) or self._is_input_or_state(storage) or (self.outer is not None and self.outer.changes(x))
        )

    def subgraph(self, function: Callable[..., Sequence[Tensor]], types: Sequence[TensorType], name: str) -> Graph:
        graph = capture(function, types, environment=self.environment, outer=self).graph
        if graph.updates or graph.draws:
            raise NotImplementedError(
                f"{user_line()}: under export, the functions of {name} can neither draw random numbers nor write to "
                "tensors that they did not make."
            )
        return graph

    def trace_cond(self, truth: Tensor, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        return trace_cond(self, truth, (if_true, if_false))

    def trace_loop(self, condition: Callable[..., Any], body: Callable[..., Any], carried: Sequence[Any]) -> Any:
        return trace_loop(self, condition, body, carried)

    def settle(self, storage: Storage) -> None:
        if self._is_input_or_state(storage):
            raise _refuse()
        if not self.made(storage):
            return self.outer.settle(storage) if self.outer else None
        assert isinstance(storage, Pending)
        graph, type = self._graph_of(storage)
        if self._reads_inputs(graph):
            raise _refuse()
        if any(map(symbols_of, graph.nodes)):
            graph, type = graph_with_sizes(graph, fixed), with_sizes(type, fixed)
        with changed_modes(stack=EMPTY, grad=False):
            (result,) = evaluate(graph.nodes, {}, graph.outputs)
            # Memory of its own, since the result may be a view of a constant.
            memory = Storage(fixed(storage.size))
            make_tensor(memory, 0, type).copy_(result)
        storage.owner, storage.address = memory.owner, memory.address
