"""Make again the objects that a call left behind: its results, and the autograd nodes behind them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from evenflame._compiler.guards.backward import CompiledBackward, ReplayedNode
from evenflame._compiler.guards.guards import UnprovableError
from evenflame._core.graph import AccumulateGrad, Edge, Node, PrimitiveNode, Saved, edge_of
from evenflame._core.storage import Storage
from evenflame._core.tensor import NO_AUTOGRAD_STATE, Tensor, make_tensor
from evenflame._core.types import TensorType


class _Window(NamedTuple):
    """A tensor to make. It lies in one of the `places`, each a storage, an offset and a version counter."""

    place: int
    offset: int
    type: TensorType
    node: int | None
    output_index: int


class _Kept(NamedTuple):
    tensor: int
    output_index: int | None


class _Call(NamedTuple):
    """A node to make. An edge is a position among the outer edges, or a node's position and one of its outputs."""

    primitive: Any
    edges: list[int | tuple[int, int] | None]
    operands: list[Any]
    outputs: list[Any]
    output_types: Sequence[TensorType]
    holds_tensors: bool


class Blueprint:
    """Tensors are numbered: the arguments, their bases, the `known` tensors that are needed, and those to be made.

    `made` are the storages that the call computed, and nodes born after `start` are its own.
    """

    def __init__(
        self,
        results: Sequence[Tensor],
        arguments: Sequence[Tensor],
        made: Sequence[Storage],
        known: Mapping[int, Any],
        start: int,
        tracing: Callable[[], Any],
    ) -> None:
        self.backward, self.tracing = CompiledBackward(), tracing
        nodes, tensors = _reach(results, arguments, known, start)
        self._position = {node: at for at, node in enumerate(nodes)}
        given = {id(x): at for at, x in enumerate(_with_bases(arguments))}
        self.known = [x for x in tensors if id(x) in known and id(x) not in given]
        windows = [x for x in tensors if id(x) not in known and id(x) not in given]
        self._number = given | {id(x): at for at, x in enumerate((*self.known, *windows), 2 * len(arguments))}

        places = _places(arguments, made)
        self._place_of = {id(storage): at for at, (storage, _, _) in enumerate(places)}
        self.windows = [self._window(x, places) for x in windows]
        self.places = places[len(arguments) + len(made) :]
        self.bases = [(self._number[id(x)], self._number[id(x._base)]) for x in windows if x._base is not None]
        self.outer: dict[int, int] = {}
        self._owners = {edge_of(x): self._number[id(x)] for x in (*self.known, *arguments) if x.requires_grad}
        self.calls = [self._call(node) for node in nodes]
        self.results = [self._number[id(x)] for x in results]
        computed = {id(x._storage) for x in arguments} | set(map(id, made))
        if any(id(x._storage) not in computed and id(x) not in known for x in results):
            raise UnprovableError("it returns a tensor that it did not compute")
        self._plain = self._plain_windows(len(arguments), len(made))
        del self._position, self._number, self._owners, self._place_of

    def _plain_windows(self, argument_count: int, made_count: int) -> list[tuple[int, int, TensorType]] | None:
        """Each result's place among the computed storages, if that is all there is to it, as is usual in inference."""
        if self.calls or self.bases or self.known:
            return None
        windows = [self.windows[at - 2 * argument_count] for at in self.results if at >= 2 * argument_count]
        plain = [(x.place - argument_count, x.offset, x.type) for x in windows]
        return plain if len(plain) == len(self.results) and all(0 <= x[0] < made_count for x in plain) else None

    def _window(self, x: Tensor, places: list[tuple[Storage, int, Any]]) -> _Window:
        is_current = x._base is None or x._base_node is x._base._node
        has_own_state = vars(x) or x._autograd is not NO_AUTOGRAD_STATE
        is_plain = type(x) is Tensor and not has_own_state and x._requires_grad == (x._node is not None)
        if not is_current or not is_plain or not (x._node is None or x._node in self._position):
            raise UnprovableError("it leaves a tensor that cannot be made again")
        if (at := self._place_of.setdefault(id(x._storage), len(places))) == len(places):
            places.append((x._storage, 0, x._counter))
        if places[at][2] is not x._counter:
            raise UnprovableError("it uses .data")
        node = None if x._node is None else self._position[x._node]
        return _Window(at, x._offset - places[at][1], x._type, node, x._output_index)

    def _call(self, node: PrimitiveNode) -> _Call:
        assert node.operands is not None
        operands, outputs = ([self._part(x) for x in parts] for parts in (node.operands, node.outputs))
        edges = [edge and self._edge(edge) for edge in node.edges]
        return _Call(node.primitive, edges, operands, outputs, node.output_types, node.holds_tensors)

    def _part(self, x: Any) -> Any:
        if type(x) is not Saved:
            return x
        if x.unpack is not None or x.counter is not x.kept._counter or x.version != x.counter.version:
            raise UnprovableError("it overwrites or packs what it saves for the backward pass")
        return _Kept(self._number[id(x.kept)], x.output_index)

    def _edge(self, edge: Edge) -> int | tuple[int, int]:
        if edge[0] in self._position:
            return self._position[edge[0]], edge[1]
        if (owner := self._owners.get(edge)) is None:
            raise UnprovableError("a gradient goes to a tensor that it made or cannot be seen to hold")
        return self.outer.setdefault(owner, len(self.outer))

    def build(
        self, arguments: Sequence[Tensor], made: Sequence[Storage], draws: Mapping[tuple[int, int], tuple[int, int]]
    ) -> list[Tensor]:
        """The results. `draws` leads from the first call's draws to this one's."""
        if self._plain is not None:
            return [make_tensor(made[at], offset, type) for at, offset, type in self._plain]
        tensors = [*_with_bases(arguments), *self.known]
        outer = [edge_of(tensors[at]) for at in self.outer]
        identity = object()
        nodes = [ReplayedNode(at, identity, self.backward, self.tracing) for at in range(len(self.calls))]
        places = _places(arguments, made) + self.places
        for place, offset, type, node, output_index in self.windows:
            storage, start, counter = places[place]
            tensors.append(x := make_tensor(storage, start + offset, type))
            x._counter = counter
            if node is not None:
                x._node, x._requires_grad = nodes[node], True
                if output_index:
                    x._output_index = output_index
        for view, base in self.bases:
            tensors[view]._base = tensors[base]
            if tensors[base]._node is not None:
                tensors[view]._base_node = tensors[base]._node
        for own, call in zip(nodes, self.calls, strict=True):
            own.primitive, own.output_types, own.holds_tensors = call.primitive, call.output_types, call.holds_tensors
            own.edges = [
                x if x is None else outer[x] if isinstance(x, int) else (nodes[x[0]], x[1]) for x in call.edges
            ]
            own.operands, own.outputs = _filled(call.operands, tensors), _filled(call.outputs, tensors)
            if call.primitive.takes_draw:
                own.operands[-2:] = draws.get(tuple(call.operands[-2:]), call.operands[-2:])
        return [tensors[at] for at in self.results]


def _filled(parts: list[Any], tensors: Sequence[Tensor]) -> list[Any]:
    return [Saved(tensors[x.tensor], x.output_index) if x.__class__ is _Kept else x for x in parts]


def _with_bases(arguments: Sequence[Tensor]) -> list[Any]:
    return [*arguments, *[x._base for x in arguments]]


def _places(arguments: Sequence[Tensor], made: Sequence[Storage]) -> list[tuple[Storage, int, Any]]:
    return [(x._storage, x._offset, x._counter) for x in arguments] + [(storage, 0, storage) for storage in made]


def _reach(
    results: Sequence[Tensor], arguments: Sequence[Tensor], known: Mapping[int, Any], start: int
) -> tuple[list[PrimitiveNode], list[Tensor]]:
    """The call's own nodes, oldest first, and the tensors that they and its results hold."""
    given = set(map(id, _with_bases(arguments)))
    found: dict[int, Any] = {}
    pending: list[Any] = [*results]
    while pending:
        if (x := pending.pop()) is None or id(x) in found:
            continue
        if isinstance(x, Tensor):
            found[id(x)] = x
            pending += () if id(x) in given or id(x) in known else (x._base, x._node)
        elif isinstance(x, AccumulateGrad):
            pending.append(x.variable)
        elif x.birth > start:
            if type(x) is not PrimitiveNode or x.hooks is not None or x.operands is None:
                raise UnprovableError(f"it records {x.name()}, or a hook, for the backward pass")
            found[id(x)] = x
            pending += [edge[0] for edge in x.edges if edge]
            pending += [part.kept for part in (*x.operands, *x.outputs) if type(part) is Saved and not part.unpack]
    nodes = sorted((x for x in found.values() if isinstance(x, Node)), key=lambda node: node.birth)
    return nodes, [x for x in found.values() if isinstance(x, Tensor)]  # type: ignore[return-value]
