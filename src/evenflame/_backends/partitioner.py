"""Hand the largest groups of nodes that a back end supports to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from evenflame._backends import interface
from evenflame._backends.bounds import Bounds, padded, trimmed
from evenflame._backends.grouping import in_phases
from evenflame._backends.interface import Backend, Subgraph, all_ops, check_allowed, op_of
from evenflame._backends.registry import get_backend
from evenflame._codegen.forking import Lock
from evenflame._compiler.ir.graph import Constant, Graph, Node, Result, Value
from evenflame._compiler.ir.primitives import Opaque, laid_out
from evenflame._compiler.passes.constant_folding import fold_constants
from evenflame._compiler.runtime.executable import Folder
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import changed_modes
from evenflame._core.primitive import View
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, channels_last_order

_MOST_COMPILED = 256

Function = Callable[..., Sequence[Tensor]]


class Partitioner:
    """A back end with rules for what it is given. Pass it as `backend=` to `compile` or `onnx.load`.

    It is never given the operations that `block` names, nor a group of fewer than `min_group_size` nodes, not counting
    views. With `max_batch` or `max_length`, which bound dimensions 0 and `length_dim` of the first input, it compiles
    for those sizes alone: smaller inputs are padded, and the results trimmed.

    Args:
        backend: a `Backend`, or the name of one.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> rules = ef.backends.Partitioner("onnxruntime", block=["relu"])
        >>> with ef.no_grad():
        ...     y = ef.compile(model, backend=rules)(x)
        >>> ef.allclose(y, model(x), atol=1e-5)
        True
    """

    __module__ = "evenflame.backends"

    def __init__(
        self,
        backend: Backend | str,
        *,
        block: Collection[str] = (),
        min_group_size: int = 1,
        max_batch: int | None = None,
        max_length: int | None = None,
        length_dim: int = 1,
    ) -> None:
        if not isinstance(backend, Backend | str):
            raise TypeError(f"a backend is a name, a Backend or a Partitioner, but got {backend!r}.")
        if isinstance(block, str):
            raise TypeError(f"block must list the names of operations, but got the string {block!r}.")
        if unknown := set(block) - all_ops():
            raise ValueError(f"block names no operation {sorted(unknown)}. Use a node's `op`, such as 'matmul'.")
        numbers = {"min_group_size": min_group_size, "max_batch": max_batch, "max_length": max_length}
        for name, number in (numbers | {"length_dim": length_dim}).items():
            if number is not None and (type(number) is not int or number < 1):
                raise ValueError(f"{name} must be a positive integer, but got {number!r}.")
        self.backend = get_backend(backend) if isinstance(backend, str) else backend
        self._blocked, self._min_group_size = frozenset(block), min_group_size
        self._limits = {dim: most for dim, most in ((0, max_batch), (length_dim, max_length)) if most}
        self._compiled: dict[Hashable, Function] = {}
        self._lock = Lock()
        check_allowed(self.backend.name)

    def _partition(self, graph: Graph) -> None:
        check_allowed(self.backend.name)
        fold_constants(graph)
        if (bounds := Bounds(graph, self._limits)).are_exceeded:
            return
        users, folder = graph.users(), Folder()
        chosen = {x for x in graph.nodes if not x.is_folded and bounds.follow(x) and self._offers(x, users)}
        phases = in_phases(graph.nodes, lambda node: [x.node for x in node.values if isinstance(x, Result)], chosen)
        graph.nodes = []
        for is_chosen, nodes in phases:
            if is_chosen and sum(not isinstance(node.primitive, View) for node in nodes) >= self._min_group_size:
                inside = set(nodes)
                outputs = [x for node in nodes for x in node.results if not inside.issuperset(users[x])]
                with changed_modes(stack=EMPTY, grad=False):
                    nodes = [self._as_one_node(nodes, outputs, bounds, folder)]
            graph.nodes += nodes

    def _offers(self, node: Node, users: Any) -> bool:
        is_random = node.primitive.takes_draw and node.operands[-1] is not None
        if is_random or node.primitive.has_effect or any(x.type.is_number for x in node.values):
            return False
        return op_of(node) not in self._blocked and bool(self.backend.supports(interface.Node(node, users)))

    def _layout(self, type: TensorType) -> TensorType:
        is_image = self.backend.channels_last and 3 <= type.ndim <= 5
        return type.in_order(channels_last_order(type.ndim)) if is_image else type.new()

    def _as_one_node(self, nodes: list[Node], outputs: list[Result], bounds: Bounds, folder: Folder) -> Node:
        made = {x for node in nodes for x in node.results}
        given = list(dict.fromkeys(x for node in nodes for x in node.values if x not in made))
        inputs, part = [x for x in given if not x.is_constant], Graph()
        inner: dict[Any, Value] = {x: part.add_input(self._layout(bounds.padded_type(x))) for x in inputs}
        inner |= {x: Constant(folder.tensor(x)) for x in given if x.is_constant}
        for node in nodes:
            operands = [inner[x] if isinstance(x, Value) else x for x in node.operands]
            types = [self._layout(bounds.padded_type(x)) for x in node.results]
            inner.update(
                zip(node.results, part.add(bounds.padded_primitive(node), *operands, types=types), strict=True)
            )
        part.outputs = [inner[x] for x in outputs]
        for at, (outer, x) in enumerate(inner.items()):
            x.name = f"{outer.name or 'value'}.{at}"
        identities = tuple(folder.identity(x) for x in given if x.is_constant)
        function = self._compile(part, identities)
        call = _Call(self.backend.name, function, part, [x.type for x in outputs])
        layouts = [self._layout(x.type) for x in outputs]
        opaque = Opaque(self.backend.name, call, layouts, [node.primitive.name for node in nodes])
        for x, layout in zip(outputs, layouts, strict=True):
            x.type = layout
        return Node.taking_over(outputs, opaque, inputs)

    def _compile(self, part: Graph, identities: Hashable) -> Function:
        """Groups that are alike once padded, with the very same constants, are compiled once."""
        steps = tuple((node.primitive, *(getattr(x, "name", repr(x)) for x in node.operands)) for node in part.nodes)
        key = steps, tuple(x.type for x in part.inputs), tuple(x.name for x in part.outputs), identities
        with self._lock:
            if key not in self._compiled:
                function = self.backend.compile(Subgraph(part), {x.name: x.data for x in part.constants})
                if not self._limits:
                    return function
                self._compiled[key] = function
                if len(self._compiled) > _MOST_COMPILED:
                    del self._compiled[next(iter(self._compiled))]
            return self._compiled[key]


class _Call:
    """Pads a group's inputs, and checks and trims its results, which generated code will trust."""

    def __init__(self, backend: str, function: Function, part: Graph, types: Sequence[TensorType]) -> None:
        self.backend, self.function, self.types = backend, function, types
        self.inputs, self.outputs = [x.type for x in part.inputs], [x.type for x in part.outputs]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        check_allowed(self.backend)
        given = (laid_out(padded(x, type.shape), type) for x, type in zip(inputs, self.inputs, strict=True))
        results = self.function(*given)
        results = [results] if isinstance(results, Tensor) else list(results)
        found = [x._type.new() if isinstance(x, Tensor) else type(x).__name__ for x in results]
        if found != (expected := [type.new() for type in self.outputs]):
            raise RuntimeError(f"the {self.backend} back end must return tensors {expected}, but returned {found}.")
        return [trimmed(x, type.shape) for x, type in zip(results, self.types, strict=True)]


def graph_pass(backend: Any) -> Callable[[Graph], None]:
    """What the compiler runs for a `backend=` argument."""
    return (backend if isinstance(backend, Partitioner) else Partitioner(backend))._partition
