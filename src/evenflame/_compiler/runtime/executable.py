"""A graph made ready to run: optimised, planned, and bound to its folded and packed constants."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.buffers import Temporary
from evenflame._codegen.forking import cached_property
from evenflame._codegen.plan import Derived
from evenflame._codegen.program import Program
from evenflame._codegen.targets import host_target
from evenflame._compiler.ir.graph import Constant, Graph, Node, Result, Value, extract
from evenflame._compiler.ir.interpreter import evaluate
from evenflame._compiler.ir.primitives import Opaque, Relayout, same_layout
from evenflame._compiler.passes.pipeline import optimized
from evenflame._compiler.passes.weight_packing import Packed, pack
from evenflame._compiler.runtime.backends import Backend
from evenflame._compiler.runtime.contents import contents_of
from evenflame._compiler.runtime.lowering import Lowered
from evenflame._compiler.runtime.watching import watching
from evenflame._core.interpreters import EMPTY, LazyTracer
from evenflame._core.mapped_files import release_pages
from evenflame._core.modes import bypassing, changed_modes, modes
from evenflame._core.native import native
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import TensorType

_LONGEST_SHARED_RECIPE = 12  # Hashing one as nested tuples can take time exponential in its length.


class Binding(NamedTuple):
    """The addresses of a plan's constants and packed forms, and what keeps them alive."""

    words: list[int]
    owners: list[Any]


class Folder:
    """Computes a graph's constant values, when they are asked for. `data` overrides what some constants hold."""

    def __init__(self, data: Mapping[Constant, Tensor] | None = None) -> None:
        self._data = data or {}
        self._known: dict[Value, Tensor] = {}
        self._identities: dict[Value, Hashable] = {}

    def tensor(self, x: Value) -> Tensor:
        """The value, laid out as its type says."""
        if isinstance(x, Constant):
            return self._data.get(x, x.data)
        for node in _unknown_ancestors(x, self._known):
            given = {y: self.tensor(y) for y in node.values}
            self._known.update(zip(node.results, evaluate([node], given, node.results), strict=True))
        result = self._known[x]
        return result if same_layout(result._type, x.type) else Relayout(x.type.strides)(result)

    def packed(self, x: Value, region: Derived, maker: Program) -> Packed:
        """What the value was made from is then let go, so that a weight from a file is resident only once."""
        packed = pack(region, maker, functools.partial(self.tensor, x), self.identity(x))
        nodes = _unknown_ancestors(x, {})
        if len(nodes) <= _LONGEST_SHARED_RECIPE:
            for result in (result for node in nodes for result in node.results):
                self._known.pop(result, None)
        for y in (x, *(y for node in nodes for y in node.values)):
            if isinstance(y, Constant):
                release_pages(y.data._storage)
        return packed

    def identity(self, x: Any) -> Hashable:
        """Equal for values that are made alike from the same bytes."""
        if not isinstance(x, Value):
            return repr(x)
        if x in self._identities:
            return self._identities[x]
        if isinstance(x, Constant):
            data = self.tensor(x)
            return contents_of(data._storage), data._offset, data._type
        if len(ancestors := _unknown_ancestors(x, {})) > _LONGEST_SHARED_RECIPE:
            return object()
        for node in (node for node in ancestors if node.results[0] not in self._identities):
            made = node.primitive, *map(self.identity, node.operands)
            self._identities.update({y: (made, y.index, y.type) for y in node.results})
        return self._identities[x]


def _unknown_ancestors(x: Value, known: Mapping[Value, Any]) -> list[Node]:
    """The nodes that must run to give `x`, in order."""
    order: dict[Node, None] = {}
    stack = [x]
    while stack:
        y = stack[-1]
        if not isinstance(y, Result) or y in known or y.node in order:
            stack.pop()
        elif waiting := [z for z in y.node.values if isinstance(z, Result) and z not in known and z.node not in order]:
            stack += waiting
        else:
            order[y.node] = None
    return list(order)


class _GraphProgram(Program):
    def __init__(self, lowered: Lowered) -> None:
        super().__init__(lowered.plan, lowered.argument_count)
        self._launchers = lowered.launchers

    def label(self, position: int) -> tuple[str, str]:
        return label_of(self._launchers[position])


def label_of(node: Node | None) -> tuple[str, str]:
    if node is None:
        return "results", ""
    return node.primitive.name, f"{', '.join(repr(x.type) for x in node.values[:2])} -> {node.results[0].type}"


def run_program(
    program: Program, inputs: Sequence[Any], output_types: Sequence[TensorType], binding: Binding
) -> list[Tensor]:
    outputs = [native.new_tensor(type, type.extent) for type in output_types]
    program.run_on((*native.words((*inputs, *outputs)), *binding.words))
    return outputs


class Footprint(NamedTuple):
    """What one program takes, for `explain`."""

    launches: int
    packed: list[tuple[Value, int]]
    """Each packed constant, with its size in bytes."""
    arena_bytes: int
    unshared_bytes: int


class Stage:
    """An optimised graph of our own kernels, as one program."""

    def __init__(self, graph: Graph, output_types: Sequence[TensorType]) -> None:
        self.graph, self.output_types = graph, output_types
        self.lowered = Lowered(graph, output_types, host_target())
        self.program = _GraphProgram(self.lowered)

    def bind(self, folder: Folder) -> Binding:
        lowered, read = self.lowered, {getattr(x, "position", None) for x in self.lowered.plan.regions()}
        first = lowered.argument_count - len(lowered.constants)
        with changed_modes(stack=EMPTY, grad=False):
            # One that is only ever read in packed form need not be kept.
            tensors = [folder.tensor(x) if at in read else None for at, x in enumerate(lowered.constants, first)]
            packed = []
            for region, maker in self.program.derived:
                source = lowered.constant_of(region.source.region)
                packed.append(folder.packed(source, region, maker))
        words = [0 if x is None else x._storage.address + x._offset for x in tensors] + [x.address for x in packed]
        return Binding(words, [*(x._storage.owner for x in tensors if x is not None), *packed])

    def run(self, inputs: Sequence[Any], binding: Binding) -> list[Tensor]:
        return run_program(self.program, inputs, self.output_types, binding)

    def footprint(self) -> Footprint:
        plan = self.lowered.plan
        packed = [(self.lowered.constant_of(region.source.region), region.size) for region, _ in self.program.derived]
        unshared = sum(x.size for x in plan.regions() if isinstance(x, Temporary))
        return Footprint(len(plan.launches), packed, self.program.temporaries_size, unshared)


class Runnable:
    """A graph that is ready to run at some sizes. Any number of threads may run it at once."""

    source: Graph
    graph: Graph
    """After every pass."""
    input_types: Sequence[TensorType]
    output_types: Sequence[TensorType]
    asked_types: Sequence[TensorType]
    """What `output_types` would be without `keeps_layouts`."""
    is_native: bool

    def _execute(self, inputs: Sequence[Any], bindings: list[Any] | None) -> list[Tensor]:
        raise NotImplementedError

    def footprints(self) -> list[Footprint]:
        raise NotImplementedError

    def run(self, inputs: Sequence[Any], bindings: list[Any] | None = None) -> list[Tensor]:
        """`inputs` must have exactly `input_types`, strides included."""
        if watching.executables is not None:
            watching.executables.append(self)
        outputs = self._execute(inputs, bindings)
        for observer in modes.stack.observers:
            observer.ran_graph(inputs, outputs)
        return outputs

    def __call__(self, *inputs: Any) -> list[Tensor]:
        """As `run`, for inputs of any strides. It also counts the writes to those that the graph updates."""
        is_pure = not (self.source.draws or self.source.updates) and self.is_native and modes.stack is EMPTY
        if is_pure and [getattr(x, "_type", None) for x in inputs] == self.input_types:
            return self.run(inputs)
        declared, inputs = self.source.inputs, self.source.with_draws(inputs)
        with bypassing(LazyTracer, grad=False):
            given = [_laid_out(x, type) for x, type in zip(inputs, self.input_types, strict=True)]
            written = [at for at, value in enumerate(declared) if value in self.source.updates]
            for at in written:
                given[at]._storage.mark_written(given[at]._counter)
            outputs = self.run(given)
            for at in written:
                if given[at] is not inputs[at]:
                    inputs[at].copy_(given[at])
        return outputs


class Executable(Runnable):
    """Runs a graph on inputs of its inputs' shapes and dtypes.

    Outputs are new tensors, by default dense and laid out as the graph's are. With `keeps_layouts`, images stay
    channels-last if that is how they are computed. The constants must not change, or else `bind` must be called again.
    """

    def __init__(
        self,
        graph: Graph,
        backend: Backend | None = None,
        output_types: Sequence[TensorType] | None = None,
        keeps_layouts: bool = False,
    ) -> None:
        self.source = graph
        self.graph = optimized(graph, backend)
        self.input_types = [x.type for x in graph.inputs]
        self.asked_types = dense_output_types(graph) if output_types is None else output_types
        self.output_types = types_as_computed(self.graph, self.asked_types) if keeps_layouts else self.asked_types
        self.is_native = not any(isinstance(node.primitive, Opaque) for node in self.graph.nodes)
        self.stages = [Stage(self.graph, self.output_types)] if self.is_native else []
        self._schedule = [] if self.is_native else self._cut_at_opaque_nodes()
        self.bindings = self.bind()

    def bind(self) -> list[Binding]:
        """Fold and pack what the constants hold now. An opaque node keeps the ones that it was given."""
        folder = Folder()
        return [stage.bind(folder) for stage in self.stages]

    def _execute(self, inputs: Sequence[Any], bindings: list[Any] | None) -> list[Tensor]:
        bindings = bindings or self.bindings
        if self.is_native:
            return self.stages[0].run(inputs, bindings[0])
        with bypassing(LazyTracer, grad=False):
            return self._run_in_stages(inputs, dict(zip(self.stages, bindings, strict=True)))

    def footprints(self) -> list[Footprint]:
        return [stage.footprint() for stage in self.stages]

    def _cut_at_opaque_nodes(self) -> list[tuple[Stage | Opaque, list[Value], Sequence[Value]]]:
        graph = self.graph
        schedule: list[tuple[Stage | Opaque, list[Value], Sequence[Value]]] = []
        waiting: list[Node] = []
        for node in (*graph.nodes, None):
            if node is not None and not isinstance(node.primitive, Opaque):
                waiting += [] if node.is_folded else [node]
                continue
            if waiting:
                part, taken, given = extract(graph, waiting)
                for x, outer in zip(part.inputs, taken, strict=True):
                    x.type = outer.type if outer in graph.inputs else _dense(outer.type)
                self.stages.append(Stage(part, [_dense(x.type) for x in given]))
                schedule.append((self.stages[-1], taken, given))
            if node is not None:
                assert isinstance(node.primitive, Opaque)
                schedule.append((node.primitive, node.values, node.results))
            waiting = []
        return schedule

    def _run_in_stages(self, inputs: Sequence[Any], bindings: dict[Stage, Binding]) -> list[Tensor]:
        known: dict[Value, Any] = dict(zip(self.graph.inputs, inputs, strict=True))
        folder = self._folder
        for engine, taken, given in self._schedule:
            operands = [folder.tensor(x) if x.is_constant else known[x] for x in taken]
            if isinstance(engine, Stage):
                results = engine.run(
                    [*map(_laid_out, operands, (x.type for x in engine.graph.inputs))], bindings[engine]
                )
            else:
                results = list(engine(*operands))
            known.update(zip(given, results, strict=True))
            for x in taken:
                if self._last_reader[x] is engine:
                    known.pop(x, None)
        types = [*self.output_types, *(x.type.new() for x in self.graph.updates)]
        finals = zip(self.graph.results, types, strict=True)
        results = [uninitialised(type).copy_(folder.tensor(x) if x.is_constant else known[x]) for x, type in finals]
        for target, new in zip(self.graph.updates, results[len(self.output_types) :], strict=True):
            known[target].data.copy_(new)
        return results[: len(self.output_types)]

    @cached_property
    def _last_reader(self) -> dict[Value, Stage | Opaque | None]:
        kept = (*self.graph.results, *self.graph.updates)
        return {x: engine for engine, taken, _ in self._schedule for x in taken} | dict.fromkeys(kept)

    @cached_property
    def _folder(self) -> Folder:
        return Folder()


def dense_output_types(graph: Graph) -> list[TensorType]:
    return [_dense(x.type) for x in graph.outputs]


def types_as_computed(graph: Graph, asked: Sequence[TensorType]) -> list[TensorType]:
    """The types of an optimised graph's results, where images may stay channels-last."""
    return [*map(_as_computed, graph.outputs, asked)]


def _dense(type: TensorType) -> TensorType:
    return type if type.is_dense else type.new()


def _as_computed(x: Value, asked: TensorType) -> TensorType:
    return x.type if x.type.is_channels_last and x.type.is_dense and asked.is_contiguous else asked


def _laid_out(x: Any, type: TensorType) -> Any:
    if not isinstance(x, Tensor) or x._type is type:
        return x
    if (x.shape, x.dtype, x._type.place) != (type.shape, type.dtype, type.place):
        raise RuntimeError(f"the graph takes {type} on the CPU, but got {x._type} on {x.device}.")
    return Relayout(type.strides)(x)
