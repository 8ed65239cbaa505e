"""The backward pass.

Nodes run from youngest to oldest. That needs no recursion and no dependency counts, and it fixes the
order in which a tensor's gradients are added: one at a time, in reverse order of use.
"""

from __future__ import annotations

import heapq
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from typing import Any

from evenflame._core.folded import FoldedNode, any_is_folded
from evenflame._core.graph import AccumulateGrad, Edge, Gradients, Node, NodeHooks, unattached
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import changed_modes, modes
from evenflame._core.operators import ops
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import TensorType

_NO_HOOKS = NodeHooks()


class BackwardPass:
    """With `wanted`, only the gradients of those edges are found, and `accumulate` says where they go."""

    def __init__(self, retain_graph: bool, wanted: Collection[Edge] | None = None, accumulate: bool = True) -> None:
        self.retain_graph, self.wanted, self.accumulate = retain_graph, wanted, accumulate
        self.found: dict[Edge, Tensor] = {}
        self.hook_states: dict[Any, Any] = {}
        """What hooks must remember during this pass, by hook."""
        self._totals: dict[Node, list[Tensor | None]] = {}
        self._queue: list[tuple[int, Node]] = []
        self._useful: set[Node] | None = None
        self._wanted_nodes = {node for node, _ in wanted or ()}
        self._roots: Sequence[Edge] = ()
        self._reached: set[Edge] | None = None
        self._refuses_nan = modes.detect_anomaly

    def run(self, roots: Sequence[Edge], grads: Sequence[Tensor], create_graph: bool) -> None:
        self._roots = roots
        if (create_graph or modes.stack is not EMPTY) and any_is_folded():
            self._unfold()
        if self.wanted is not None:
            self._useful = nodes_leading_to(self.wanted, roots)
        callbacks: list[Callable[[], Any]] = []
        profiler = modes.profiler
        settings = changed_modes(
            grad=create_graph,
            backward_pass=self,
            after_backward=callbacks,
            autocast=None,
            overrides=False,
            function_modes=(),
            stack=modes.stack,  # So that it is put back even if Ctrl-C stops a compiled part from leaving.
        )
        with settings, ExitStack() as compiled:
            self._send(roots, grads, list(map(self.needs, roots)))
            while self._queue:
                node = self._queue[0][1]
                if node.shortcut is not None and not self._refuses_nan and node.shortcut(self, node):
                    continue
                heapq.heappop(self._queue)
                if node.tracing is not None and modes.stack.tracer is None:
                    compiled.enter_context(node.tracing())
                totals = self._totals.pop(node)
                step: Any = self._reach_leaf if isinstance(node, AccumulateGrad) else self._run_node
                if profiler is None or modes.stack.tracer is not None:
                    step(node, totals)
                else:
                    profiler.timed(f"autograd::engine::evaluate_function: {node.name()}", partial(step, node, totals))
        if callbacks:
            with changed_modes(final_callbacks=callbacks):
                for callback in callbacks:
                    callback()

    def _unfold(self) -> None:
        roots, wanted = self._roots, self.wanted
        for node in {node for node, _ in _edges_below(roots)} if wanted is None else nodes_leading_to(wanted, roots):
            if isinstance(node, FoldedNode):
                node.unfold()

    def will_reach(self, edge: Edge) -> bool:
        """Whether this pass has sent, or will send, a gradient along `edge`, unless a node gives None for it."""
        if self._reached is None:
            self._reached = _edges_below(self._roots)
        return edge in self._reached and self.needs(edge)

    def waiting(self) -> Iterable[Node]:
        """The nodes that have been sent a gradient, and have not run."""
        return self._totals

    def total(self, edge: Edge) -> Tensor | None:
        return totals[edge[1]] if (totals := self._totals.get(edge[0])) else None

    def skip(self, nodes: Iterable[Node], totals: dict[Edge, Tensor]) -> None:
        """Take the nodes as run, and these as the totals that they left."""
        for node in nodes:
            self._totals.pop(node, None)
            if not self.retain_graph:
                node.release()
        for (node, index), total in totals.items():
            self._totals.setdefault(node, [None] * len(node.output_types))[index] = total
        self._queue = sorted((-node.birth, node) for node in self._totals)

    def needs(self, edge: Edge | None) -> bool:
        if edge is None:
            return False
        return self._useful is None or edge[0] in self._useful or edge in (self.wanted or ())

    def _send(self, edges: Sequence[Edge | None], grads: Gradients, needs: Sequence[Any]) -> None:
        waiting = self._totals
        for position, edge in enumerate(edges):
            if not needs[position] or (grad := grads[position]) is None:
                continue
            node, index = edge  # type: ignore[misc]
            types = node.output_types
            if grad._type is not types[index]:
                grad = fitted(grad, types[index], node.variable if type(node) is AccumulateGrad else None)
            if node not in waiting:
                totals = waiting[node] = [None] * len(types)
                totals[index] = grad
                heapq.heappush(self._queue, (-node.birth, node))
            else:
                total = (totals := waiting[node])[index]
                totals[index] = grad if total is None else total + grad

    def _run_node(self, node: Node, grads: list[Tensor | None]) -> None:
        hooks, useful, edges = node.hooks, self._useful, node.edges
        if hooks is not None or node in self._wanted_nodes:
            self._visit_outputs(node, grads)
        if useful is None:
            needs = [*map(bool, edges)]
        elif node in useful:
            needs = [edge is not None and (edge[0] in useful or edge in self.wanted) for edge in edges]  # type: ignore[operator]
        else:
            return
        if hooks is None:
            results = node.backward(grads, needs)
        else:
            results = _between_hooks(hooks, grads, partial(_fitted_backward, node, needs))
        if len(results) != len(edges):
            raise RuntimeError(f"{node.name()} gave {len(results)} gradients for {len(edges)} inputs.")
        if self._refuses_nan:
            _refuse_nan(node, results)
        if not self.retain_graph:
            node.release()
        grads.clear()
        self._send(edges, results, needs)

    def _visit_outputs(self, node: Node, grads: list[Tensor | None]) -> None:
        hooks = node.hooks or _NO_HOOKS
        for index, grad in enumerate(grads):
            if grad is None:
                continue
            grad = grads[index] = _after_hooks(hooks.on_output.get(index), grad)
            if self.wanted is not None and (node, index) in self.wanted:
                self.found[node, index] = grad
            if self.accumulate and index in hooks.retained and (tensor := hooks.retained[index]()) is not None:
                state = tensor._autograd
                state.grad = grad.clone() if state.grad is None else state.grad + grad

    def _reach_leaf(self, node: AccumulateGrad, totals: list[Any]) -> None:
        leaf = node.variable
        state = leaf._autograd
        if state.hooks:
            totals[0] = _after_hooks(state.hooks, totals[0])
        if not self.accumulate:
            self.found[node, 0] = totals[0]
        elif leaf._requires_grad and node.hooks is None:
            _accumulate(leaf, totals)
        elif leaf._requires_grad and node.hooks is not None:
            _between_hooks(node.hooks, totals, lambda grads: _accumulate(leaf, list(grads)))


def _fitted_backward(node: Node, needs: Sequence[bool], grads: Gradients) -> Gradients:
    """A node's gradients as its hooks expect them: each with the shape and dtype of its input."""
    if all(grad is None for grad in grads):
        return [None] * len(node.edges)
    pairs = zip(node.edges, node.backward(grads, needs), strict=True)
    return [None if edge is None or x is None else fitted(x, edge[0].output_types[edge[1]]) for edge, x in pairs]


def _between_hooks(hooks: NodeHooks, grads: Gradients, run: Callable[[Gradients], Gradients]) -> Gradients:
    for hook in list(hooks.before.values()):
        grads = _replaced(grads, hook(tuple(grads)))
    results = run(grads)
    for hook in list(hooks.after.values()):
        results = _replaced(results, hook(tuple(results), tuple(grads)))
    return results


def _replaced(grads: Gradients, replacements: Any) -> Gradients:
    """What a node's hook leaves of `grads`, given what it returned."""
    if replacements is None:
        return grads
    if not isinstance(replacements, (tuple, list)):
        raise TypeError(f"a node's hook must return a tuple or None, but it returned {type(replacements).__name__}.")
    if len(replacements) != len(grads):
        raise RuntimeError(f"a node's hook returned {len(replacements)} gradients in place of {len(grads)}.")
    for old, new in zip(grads, replacements, strict=True):
        if old is not None and new is not None:
            _check_replacement(old, new)
    return list(replacements)


def _check_replacement(grad: Tensor, replacement: Any) -> None:
    if not isinstance(replacement, Tensor):
        raise TypeError(f"a hook must give a tensor in place of a gradient, but it gave {type(replacement).__name__}.")
    if replacement.shape != grad.shape or replacement.dtype is not grad.dtype:
        raise RuntimeError(f"a hook changed a gradient from {grad._type} to {replacement._type}.")


def _after_hooks(hooks: dict[int, Any] | None, grad: Tensor) -> Tensor:
    for hook in list(hooks.values()) if hooks else ():
        if (replacement := hook(grad)) is not None:
            _check_replacement(grad, replacement)
            grad = replacement
    return grad


def fitted(grad: Tensor, expected: TensorType, leaf: Tensor | None = None) -> Tensor:
    """Undo the broadcasting and promotion that the tensor went through."""
    if grad._type.shape != expected.shape:
        grad = grad.sum_to_size(expected.shape)
    if (place := grad._type.place) is not expected.place:
        higher = place if place.priority > expected.place.priority else expected.place
        grad = higher.deliver(grad, expected.place, leaf)
    return grad if grad._type.dtype is expected.dtype else grad.to(expected.dtype)


def _accumulate(leaf: Tensor, holder: list[Any]) -> Gradients:
    """`holder` gives up the gradient, so that one which nobody else can reach need not be copied."""
    if holder[0] is None:  # A hook took it away.
        return ()
    state = leaf._autograd
    has_sparse = leaf._type.place.is_sparse or (state.grad is not None and state.grad._type.place.is_sparse)
    if modes.grad or has_sparse or (state.grad is None and holder[0]._type.place.is_sparse):
        state.grad = holder[0].clone() if state.grad is None else state.grad + holder[0]
    elif state.grad is not None:
        state.grad.add_(holder[0])
    else:
        grad = unattached(holder.pop())
        layout = leaf._type if leaf._type.is_dense else leaf._type.new()
        same_layout = grad._type is layout or (grad._type.is_contiguous and layout.is_contiguous)
        is_ours = not grad._storage.escaped and grad._storage.size == grad._type.extent and _sharers(grad) <= _ALONE
        state.grad = grad if same_layout and is_ours else ops.empty_like(leaf).copy_(grad)
    if state.post_accumulate_hooks:
        for hook in list(state.post_accumulate_hooks.values()):
            hook(leaf)
    return ()


def _sharers(x: Tensor) -> int:
    return sys.getrefcount(x._storage) - (x._counter is x._storage)


_ALONE = _sharers(make_tensor(Storage(0, (None, 0)), 0, None))  # type: ignore[arg-type]


def _edges_below(roots: Iterable[Edge]) -> set[Edge]:
    reached, pending = set(), list(roots)
    while pending:
        if (edge := pending.pop()) not in reached:
            reached.add(edge)
            pending += filter(None, edge[0].edges)
    return reached


def nodes_leading_to(wanted: Collection[Edge], roots: Iterable[Edge]) -> set[Node]:
    oldest = min([node.birth for node, _ in wanted], default=0)
    reached, pending = set(), [node for node, _ in roots]
    while pending:
        if (node := pending.pop()) not in reached and node.birth > oldest:
            reached.add(node)
            pending += [edge[0] for edge in node.edges if edge]
    useful: set[Node] = set()
    for node in sorted(reached, key=attrgetter("birth")):
        for edge in node.edges:
            if edge and (edge[0] in useful or edge in wanted):
                useful.add(node)
    return useful


def _refuse_nan(node: Node, grads: Gradients) -> None:
    for index, (edge, grad) in enumerate(zip(node.edges, grads, strict=True)):
        if edge is not None and grad is not None and grad.isnan().any():
            raise RuntimeError(f"Function '{node.name()}' returned nan values in its {index}th output.")
