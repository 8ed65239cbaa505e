"""The autograd graph, as operators record it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from evenflame._codegen.symbolic import known_equal
from evenflame._core.modes import changed_modes, modes
from evenflame._core.storage import VersionCounter
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import TensorType

if TYPE_CHECKING:
    from evenflame._core.primitive import Primitive

Edge = tuple["Node", int]
"""A node and one of its outputs: where a gradient goes."""
Gradients = Sequence[Tensor | None]

clock = itertools.count()
_UNWATCHED = VersionCounter()


class RemovableHandle:
    """Returned for a hook, to take it off again."""

    def __init__(self, hooks_dict: dict[int, Any], hook: Any = None, *, extra_dict: Any = ()) -> None:
        self._tables = [hooks_dict, *([extra_dict] if isinstance(extra_dict, dict) else extra_dict or ())]
        # An unpickled table holds ids that another process gave out.
        self.id = max(next(clock), max(hooks_dict, default=-1) + 1)
        if hook is not None:
            hooks_dict[self.id] = hook

    def remove(self) -> None:
        for table in self._tables:
            table.pop(self.id, None)

    def __getstate__(self) -> tuple[Any, ...]:
        """In PyTorch's form, since whole models that keep a handle pass both ways."""
        return self._tables[0], self.id, tuple(self._tables[1:])

    def __setstate__(self, state: tuple[Any, ...] | dict[str, Any]) -> None:
        if isinstance(state, dict):
            vars(self).update(state)
        else:
            self._tables, self.id = [state[0], *(state[2] or () if len(state) > 2 else ())], state[1]

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class NodeHooks:
    def __init__(self) -> None:
        self.on_output: dict[int, dict[int, Any]] = {}
        self.retained: dict[int, weakref.ref[Tensor]] = {}
        self.before: dict[int, Any] = {}
        self.after: dict[int, Any] = {}
        self.metadata: dict[Any, Any] = {}


class Node:
    """One step of the backward pass. A node is always younger than those that its edges lead to."""

    __slots__ = ("edges", "output_types", "birth", "hooks", "tracing", "__weakref__")

    shortcut: Callable[[Any, Any], bool] | None = None
    """`shortcut(backward_pass, node)` may do the work of this node and others at once, and says whether it did."""

    def __init__(self, edges: Sequence[Edge | None], output_types: Sequence[TensorType] = ()) -> None:
        self.edges, self.output_types, self.birth = edges, output_types, next(clock)
        self.hooks: NodeHooks | None = None
        self.tracing = None if (tracer := modes.stack.tracer) is None else tracer.for_backward()

    def backward(self, grads: Gradients, needs: Sequence[bool]) -> Gradients:
        """From a gradient (or None) for each output to one for each edge."""
        raise NotImplementedError

    def release(self) -> None:
        """Free what was saved, once the backward pass has been through."""

    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<{self.name()}>"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple(edge or (None, 0) for edge in self.edges)

    @property
    def metadata(self) -> dict[Any, Any]:
        """A place for the user's notes on this node."""
        return self.own_hooks().metadata

    def _sequence_nr(self) -> int:
        return self.birth

    def own_hooks(self) -> NodeHooks:
        self.hooks = self.hooks or NodeHooks()
        return self.hooks

    def register_prehook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_outputs)` before this node runs. It may return replacements."""
        return RemovableHandle(self.own_hooks().before, fn)

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_inputs, grad_outputs)` after this node runs. It may return new `grad_inputs`."""
        return RemovableHandle(self.own_hooks().after, fn)


class AccumulateGrad(Node):
    """Where a leaf's gradient ends up."""

    __slots__ = ("variable",)

    def __init__(self, variable: Tensor) -> None:
        super().__init__((), (variable._type,))
        self.variable = variable


class GradientEdge(NamedTuple):
    """Where a tensor's gradient enters the graph. `grad` and `backward` take one in place of that tensor."""

    node: Node
    output_nr: int
    ownership_token: Node | None = None
    """Always None here, since an edge's node keeps the graph alive."""


def edge_of(x: Any) -> Edge | None:
    if not isinstance(x, Tensor):
        return None
    if (node := x._node if x._base is None else x.grad_fn) is not None:
        return node, x._output_index
    if not x._requires_grad:
        return None
    accumulator = x._autograd.accumulator
    leaf = None if accumulator is None else accumulator()
    if leaf is None or leaf.output_types[0] is not x._type:
        leaf = AccumulateGrad(x)
        x._own_autograd().accumulator = weakref.ref(leaf)
    return leaf, 0


def attach(x: Tensor, node: Node, index: int) -> None:
    if x._type.dtype._has_gradient:
        x._node, x._output_index, x._requires_grad = node, index, True


def unattached(x: Tensor) -> Tensor:
    """The same window and version counter without a history, made without running an operator."""
    if type(x) is not Tensor:
        return x._without_history()
    alias = make_tensor(x._storage, x._offset, x._type)
    alias._counter = x._counter
    return alias


class Saved:
    """A tensor kept for the backward pass, which must not be overwritten meanwhile."""

    __slots__ = ("kept", "counter", "version", "unpack", "edge", "output_index")

    def __init__(self, x: Tensor, output_index: int | None = None) -> None:
        # A node that held its own output would form a cycle, and keep memory until the collector ran.
        self.kept: Any = x if output_index is None else unattached(x)
        self.counter, self.version, self.output_index = x._counter, x._counter.version, output_index
        self.unpack: Callable[[Any], Tensor] | None = None
        self.edge: Edge | None = None
        if (hooks := modes.saved_tensor_hooks) is not None:
            self.edge = edge_of(x) if output_index is None else None
            with changed_modes(grad=False, saved_tensor_hooks=None):
                self.kept, self.unpack = hooks[0](self.kept), hooks[1]
            if self.counter.version != self.version:
                raise RuntimeError(
                    "a saved tensor's pack hook modified its input in place, which would make the gradient wrong. "
                    "Pack a clone() of it."
                )
            self.counter = _UNWATCHED  # The real one may be the storage that the hook means to free.
            self.version = 0

    def get(self, owner: Node) -> Tensor:
        if self.counter.version != self.version:
            raise RuntimeError(
                f"{owner.name()}: a tensor ({self.kept._type}) needed for the gradient has been modified by an "
                f"inplace operation. It is at version {self.counter.version}, and was saved at {self.version}."
            )
        x: Tensor = self.kept if self.unpack is None else self.unpack(self.kept)
        if self.unpack is not None and not hasattr(x, "_storage"):
            raise TypeError(f"an unpack hook must return a tensor, but returned {type(x).__name__}.")
        edge = self.edge if self.output_index is None else (owner, self.output_index)
        if edge is not None and modes.grad:
            x = unattached(x)
            attach(x, *edge)
        return x


def freed_error(node: Node) -> RuntimeError:
    return RuntimeError(
        f"{node.name()}: trying to backward through the graph a second time, but its saved tensors were freed. "
        "Pass retain_graph=True the first time."
    )


class Call(NamedTuple):
    """A finished call, as `vjp` sees it. A tensor that was not saved appears as its `TensorType`."""

    operands: Sequence[Any]
    outputs: Sequence[Any]
    needs: Sequence[bool]
    """Which operands need a gradient."""


class PrimitiveNode(Node):
    __slots__ = ("primitive", "operands", "outputs", "holds_tensors")

    def __init__(self, primitive: Primitive, operands: Sequence[Any]) -> None:
        edges, needs, kept = [], [], []
        for x in operands:
            edges.append(edge := edge_of(x))
            needs.append(edge is not None)
            kept.append(x._type if isinstance(x, Tensor) else x)
        Node.__init__(self, edges)
        saved_operands, saved_outputs = primitive.saves(needs)
        self.primitive, self.holds_tensors = primitive, bool(saved_outputs)
        for at in saved_operands:
            if at < len(kept) and type(kept[at]) is TensorType:
                kept[at], self.holds_tensors = Saved(operands[at]), True
        self.operands: list[Any] | None = kept
        self.outputs: Sequence[Any] = saved_outputs  # Their positions, until `finish` has the outputs themselves.

    def finish(self, results: Sequence[Tensor]) -> None:
        wanted = self.outputs
        self.outputs = self.output_types = [results[0]._type] if len(results) == 1 else [x._type for x in results]
        if wanted:
            self.outputs = [Saved(x, at) if at in wanted else x._type for at, x in enumerate(results)]

    def backward(self, grads: Gradients, needs: Sequence[bool]) -> Gradients:
        if self.operands is None:
            raise freed_error(self)
        operands, outputs = self.operands, self.outputs
        if self.holds_tensors:
            operands = [x.get(self) if type(x) is Saved else x for x in operands]
            if outputs is not self.output_types:
                outputs = [x.get(self) if type(x) is Saved else x for x in outputs]
        # The tuple's own constructor takes a third of the time of the named tuple's.
        return self.primitive.vjp(tuple.__new__(Call, (operands, outputs, needs)), *grads)

    def release(self) -> None:
        if self.holds_tensors:
            self.operands, self.outputs = None, ()

    def name(self) -> str:
        return "".join(word[:1].upper() + word[1:] for word in self.primitive.name.split("_")) + "Backward0"


def record(primitive: Primitive, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
    if results[0]._type.dtype._has_gradient or any(x._type.dtype._has_gradient for x in results):
        node = PrimitiveNode(primitive, operands)
        node.finish(results)
        for index, result in enumerate(results):
            attach(result, node, index)


class CopySlices(Node):
    """A tensor after a write through a view: its old values, but for the view's new ones."""

    __slots__ = ("window", "offset")

    def __init__(self, base: Tensor, view: Tensor, written: Edge) -> None:
        super().__init__((edge_of(base), written), (base._type,))
        self.window, self.offset = view._type, view._offset - base._offset

    def backward(self, grads: Gradients, needs: Sequence[bool]) -> Gradients:
        (grad,), (base,) = grads, self.output_types
        assert grad is not None
        is_alike = self.window.dtype is base.dtype and self.window.is_contiguous and base.is_contiguous
        if is_alike and known_equal(self.window.numel, base.numel):  # The view covers all, so nothing need be copied.
            return grad.new_zeros(()).expand(base.shape), grad.reshape(self.window.shape)
        old = grad.new_empty_strided(base.shape, base.strides).copy_(grad)
        window = old._window(self.window, self.offset)
        new = window.clone()
        window.zero_()
        return old, new


def check_writable(name: str, target: Tensor) -> None:
    owner = target if target._base is None else target._base
    if owner._requires_grad and owner._node is None:
        what = "a leaf tensor" if owner is target else "a view of a leaf tensor"
        raise RuntimeError(f"{name}: {what} that requires grad is being used in an in-place operation. Use no_grad().")


def rebase(target: Tensor, node: Node, index: int) -> None:
    """Make `node` the history of a tensor that it has overwritten, and of the tensor that this is a view of."""
    if not target.dtype._has_gradient:
        return
    if (base := target._base) is not None:
        # The view's own history is rebuilt from the base's when next needed.
        target, node, index = base, CopySlices(base, target, (node, index)), 0
    target._move_retained_grad(node, index)
    attach(target, node, index)
