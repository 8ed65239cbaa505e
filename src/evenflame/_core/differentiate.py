"""Asking for gradients: `backward`, `grad`, and the hooks on tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from evenflame._core.engine import BackwardPass
from evenflame._core.graph import Edge, GradientEdge, RemovableHandle, edge_of
from evenflame._core.operators import method, operator, ops
from evenflame._core.purity import impure
from evenflame._core.tensor import Tensor

Tensors = Tensor | GradientEdge | Iterable[Tensor | GradientEdge] | Mapping[str, Tensor]


def _listed(tensors: Any) -> list[Any]:
    if isinstance(tensors, (Tensor, GradientEdge)):
        return [tensors]
    return list(tensors.values() if isinstance(tensors, Mapping) else tensors)


def _checked_edge(name: str, edge: GradientEdge) -> Edge:
    if not 0 <= edge.output_nr < len(edge.node.output_types):
        raise RuntimeError(f"{name}: {edge.node.name()} has no output {edge.output_nr}.")
    return edge.node, edge.output_nr


def _edges(name: str, role: str, tensors: list[Tensor]) -> list[Edge]:
    if not tensors:
        raise RuntimeError(f"{name}: {role} is empty.")
    edges = []
    for position, tensor in enumerate(tensors):
        if (edge := _checked_edge(name, tensor) if isinstance(tensor, GradientEdge) else edge_of(tensor)) is None:
            raise RuntimeError(f"{name}: element {position} of {role} does not require grad and has no grad_fn.")
        edges.append(edge)
    return edges


def _seeds(name: str, outputs: list[Tensor], given: Any) -> list[Tensor]:
    grads = [None] * len(outputs) if given is None else _listed(given)
    if len(grads) != len(outputs):
        raise RuntimeError(f"{name}: got {len(outputs)} tensors but {len(grads)} gradients.")
    return [_seed(name, output, grad) for output, grad in zip(outputs, grads, strict=True)]


def _seed(name: str, output: Tensor | GradientEdge, grad: Tensor | None) -> Tensor:
    type = output._type if isinstance(output, Tensor) else output.node.output_types[output.output_nr]
    if grad is None and type.numel != 1:
        raise RuntimeError(f"{name}: a gradient is implied only for scalar outputs, not for {type}.")
    if type.dtype.is_complex != (grad is not None and grad.dtype.is_complex):
        raise RuntimeError(f"{name}: a complex output needs a complex gradient, and a real output a real one.")
    if grad is not None:
        if grad.shape != type.shape:
            raise RuntimeError(f"{name}: the gradient is {grad._type}, but its output is {type}.")
        return grad
    if isinstance(output, Tensor):
        return ops.ones_like(output)
    return ops.ones(type.shape, dtype=type.dtype, device=type.place.device)


def _unbatched(given: Any) -> list[tuple[Tensor, ...]]:
    """The gradients of all outputs, for each position along their first dimension."""
    grads = [None] if given is None else _listed(given)
    sizes = {0 if grad is None or not grad.ndim else len(grad) for grad in grads}
    if len(sizes) != 1 or 0 in sizes:
        raise RuntimeError("grad: with is_grads_batched=True, all of grad_outputs need one non-empty first dimension.")
    return list(zip(*(grad.unbind() for grad in grads if grad is not None), strict=True))


@impure
def backward(
    tensors: Tensors,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `grad` of each leaf that they depend on, or only of `inputs`."""
    outputs, wanted = _listed(tensors), None
    roots = _edges("backward", "tensors", outputs)
    if inputs is not None:
        wanted = set(_edges("backward", "inputs", chosen := _listed(inputs)))
        for tensor in chosen:
            if isinstance(tensor, Tensor):
                retain_grad(tensor)
    backward_pass = BackwardPass(create_graph if retain_graph is None else retain_graph, wanted)
    backward_pass.run(roots, _seeds("backward", outputs, grad_tensors), create_graph)


@impure
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """Return the gradient of `outputs` with respect to each of `inputs`, leaving every `grad` alone."""
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported.")
    results, sources = _listed(outputs), _listed(inputs)
    if isinstance(inputs, Mapping):
        options = retain_graph, create_graph, True, allow_unused, is_grads_batched, materialize_grads
        return dict(zip(inputs, grad(results, sources, grad_outputs, *options), strict=True))
    if materialize_grads and any(isinstance(source, GradientEdge) for source in sources):
        raise RuntimeError("grad: materialize_grads cannot be used when an input is a GradientEdge.")
    if is_grads_batched:
        batch = _unbatched(grad_outputs)
        retains = [*[True] * (len(batch) - 1), retain_graph]
        rows = [
            grad(results, sources, seeds, retain, create_graph, True, allow_unused, False, materialize_grads)
            for seeds, retain in zip(batch, retains, strict=True)
        ]
        return tuple(None if column[0] is None else ops.stack(column) for column in zip(*rows, strict=True))
    roots, wanted = _edges("grad", "outputs", results), _edges("grad", "inputs", sources)
    backward_pass = BackwardPass(create_graph if retain_graph is None else retain_graph, set(wanted), accumulate=False)
    backward_pass.run(roots, _seeds("grad", results, grad_outputs), create_graph)
    found = [backward_pass.found.get(edge) for edge in wanted]
    for position, source in enumerate(sources):
        if found[position] is None and materialize_grads:
            found[position] = ops.zeros_like(source, requires_grad=create_graph)
        elif found[position] is None and not allow_unused:
            raise RuntimeError(f"grad: input {position} was not used in the graph. Pass allow_unused=True to get None.")
    return tuple(found)


@operator(function=False, name="backward")
def _backward_method(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Add this tensor's gradient to the `grad` of each leaf that it depends on."""
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


def _tracked_edge(name: str, tensor: Tensor) -> Edge:
    if (edge := edge_of(tensor)) is None:
        raise RuntimeError(f"{name}: the tensor does not require grad.")
    return edge


@method
@impure
def register_hook(self: Tensor, hook: Callable[..., Any]) -> Any:
    """Call `hook(grad)` whenever this tensor's gradient is found. It may return a replacement."""
    node, index = _tracked_edge("register_hook", self)
    if not self.is_leaf:
        return RemovableHandle(node.own_hooks().on_output.setdefault(index, {}), hook)
    state = self._own_autograd()
    if state.hooks is None:
        state.hooks = {}
    return RemovableHandle(state.hooks, hook)


@method
@impure
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[..., Any]) -> Any:
    """Call `hook(tensor)` whenever this leaf's `grad` has been updated."""
    _tracked_edge("register_post_accumulate_grad_hook", self)
    if not self.is_leaf:
        raise RuntimeError("register_post_accumulate_grad_hook: only a leaf accumulates gradients.")
    state = self._own_autograd()
    if state.post_accumulate_hooks is None:
        state.post_accumulate_hooks = {}
    return RemovableHandle(state.post_accumulate_hooks, hook)


@method
@impure
def retain_grad(self: Tensor) -> None:
    """Fill `grad` in the backward pass although this tensor is not a leaf."""
    node, index = _tracked_edge("retain_grad", self)
    if not self.is_leaf:
        node.own_hooks().retained[index] = weakref.ref(self)
        self._own_autograd().retains_grad = True
