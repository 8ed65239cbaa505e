"""Capture a model at any sizes, as samples that share one set of constants, and leave the model as it was."""

from __future__ import annotations

import contextlib
import dis
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from evenflame._compiler.export.encoding import encode_graph
from evenflame._compiler.export.signature import Sizes, Slot
from evenflame._compiler.export.templates import Sample
from evenflame._compiler.guards.guards import CodeWatch
from evenflame._compiler.ir.graph import Constant, Graph
from evenflame._compiler.tracing.capture import Captured, DataDependentError, capture, window_key
from evenflame._core.pytree import TreeSpec, flatten
from evenflame._core.tensor import Tensor
from evenflame._ops.digests import digest
from evenflame.nn.modules.module import Module

_FAR, _FAR_IF_COMPUTED = (1 << 20) + 7, 4099
_MOST_LANDMARKS = 16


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


class Freezer:
    """`call(tensors)` runs the model on one tensor for each slot."""

    def __init__(
        self,
        model: Any,
        call: Callable[[Sequence[Tensor]], Any],
        slots: Sequence[Slot],
        named: Mapping[str, Tensor],
        rewrite: Callable[[Graph], None] | None = None,
    ) -> None:
        self.model, self.call, self.slots, self.named, self.rewrite = model, call, slots, named, rewrite
        self.constants: list[Constant] = []
        self.state: list[Constant] = []
        self.results: TreeSpec | None = None
        self._positions: dict[Hashable, int] = {}
        self._originals: list[Tensor] = []
        self._state_windows: list[Hashable] = []
        self.far, self.landmarks = _FAR, list[int]()

    def study(self, example: Sizes) -> Sample:
        """The first capture, whose errors are the caller's. It also finds which sizes are worth trying."""
        watch, outer = CodeWatch(), sys.getprofile()
        if outer is None:
            sys.setprofile(watch)
        try:
            captured, self.results = self._capture(example)
        finally:
            if outer is None:
                sys.setprofile(None)
        captured.graph.verify()
        self.state = [
            Constant(x.clone(), value.name)
            for x, value in zip(captured.state, captured.graph.inputs[len(self.slots) :], strict=False)
        ]
        self._state_windows = list(map(window_key, captured.state))
        self.far = _FAR_IF_COMPUTED if any(code.co_name == "settle" for code in watch.ours) else _FAR
        self.landmarks = sorted(x for x in set(self._compared_numbers(watch)) if 0 < x < self.far)[:_MOST_LANDMARKS]
        return self._sample(captured)

    def sample(self, sizes: Sizes) -> Sample:
        try:
            captured, results = self._capture(sizes)
        except DataDependentError:
            raise
        except Exception as error:
            return Sample(None, [], [], [], error)
        if results != self.results or list(map(window_key, captured.state)) != self._state_windows:
            return Sample(None, [], [], [], RuntimeError("its results hold other Python values, or it has other state"))
        return self._sample(captured)

    def _capture(self, sizes: Sizes) -> tuple[Captured, TreeSpec]:
        structures = []

        def flat_call(*tensors: Tensor) -> list[Tensor]:
            outputs: list[Tensor] = []
            structures.append(flatten(self.call(tensors), outputs))
            return outputs

        with restoring(self.model):
            types, names = [slot.type_at(sizes) for slot in self.slots], [slot.name for slot in self.slots]
            captured = capture(flat_call, types, names, self.named)
        if self.rewrite:
            self.rewrite(captured.graph)
        return captured, structures[0]

    def _sample(self, captured: Captured) -> Sample:
        graph, numbers = captured.graph, list[float]()

        def hole(number: float) -> Any:
            numbers.append(number)
            return {"number": len(numbers) - 1}

        skeleton = encode_graph(graph, self._position_of, hole)
        shapes, owners = [tuple(x.type.shape) for x in graph.inputs], []
        for node, encoded in zip(graph.nodes, skeleton["nodes"], strict=True):
            owners += [(len(shapes), node.primitive.name)] * _count_holes(encoded)
            shapes += [tuple(x.type.shape) for x in node.results]
        return Sample(skeleton, numbers, owners, shapes)

    def _position_of(self, constant: Constant) -> int:
        """A tensor that each call makes anew from Python data is known again by its contents."""
        x = constant.data
        if (key := window_key(x)) not in self._positions:
            self._originals.append(x)  # So that its storage's id is not reused.
            contents = key if constant.name else (digest(x), x._type)
            if contents not in self._positions:
                self._positions[contents] = len(self.constants)
                self.constants.append(Constant(x.clone(), constant.name))
            self._positions[key] = self._positions[contents]
        return self._positions[key]

    def _compared_numbers(self, watch: CodeWatch) -> Iterator[int]:
        """The integers that code with a comparison in it mentions: literals, globals and modules' attributes."""
        modules = list(self.model.modules()) if isinstance(self.model, Module) else []
        for code, scope in watch.foreign.items():
            if any(x.opname in ("COMPARE_OP", "CONTAINS_OP") for x in dis.get_instructions(code)):
                named = [table.get(name) for table in (scope, *map(vars, modules)) for name in code.co_names]
                for x in (*code.co_consts, *named):
                    yield from (item for item in (x if isinstance(x, tuple | frozenset) else (x,)) if type(item) is int)


def _count_holes(data: Any) -> int:
    if isinstance(data, dict):
        return 1 if data.keys() == {"number"} else _count_holes(list(data.values()))
    return sum(map(_count_holes, data)) if isinstance(data, list) else 0
