"""Asking for gradients: `backward`, `grad`, and the hooks on tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from evenflame._core.engine import BackwardPass, nodes_leading_to
from evenflame._core.graph import Edge, GradientEdge, Gradients, RemovableHandle, edge_of, unattached
from evenflame._core.modes import modes
from evenflame._core.operators import method, operator, ops
from evenflame._core.purity import impure
from evenflame._core.tensor import Tensor

Tensors = Tensor | GradientEdge | Iterable[Tensor | GradientEdge] | Mapping[str, Tensor]


def listed(tensors: Any) -> list[Any]:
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
    grads = [None] * len(outputs) if given is None else listed(given)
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
    outputs, wanted = listed(tensors), None
    for transform in modes.stack.transforms:
        transform.before_backward(outputs, accumulates=True)
    roots = _edges("backward", "tensors", outputs)
    if inputs is not None:
        wanted = set(_edges("backward", "inputs", chosen := listed(inputs)))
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
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """`autograd.grad` for one gradient of each output."""
    results, sources = listed(outputs), listed(inputs)
    if materialize_grads and any(isinstance(source, GradientEdge) for source in sources):
        raise RuntimeError("grad: materialize_grads cannot be used when an input is a GradientEdge.")
    for transform in modes.stack.transforms:
        transform.before_backward([*results, *sources], accumulates=False)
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


def release_between(outputs: list[Any], inputs: list[Any]) -> None:
    """Free what a backward pass from `outputs` to `inputs` would have freed."""
    for node in nodes_leading_to(set(_edges("grad", "inputs", inputs)), _edges("grad", "outputs", outputs)):
        node.release()


def tracked(x: Tensor) -> Tensor:
    """A stand-in for `x` by which a gradient can be taken. Grad mode must be on."""
    return x.view_as(x) if x.requires_grad else unattached(x).requires_grad_()


def pulled_back(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], grads: Gradients, retain_graph: bool, create_graph: bool
) -> list[Tensor | None]:
    """As `grad`, for inputs that are `tracked`, with None for what is not connected."""
    seeds = [(root, grad) for root, grad in zip(map(edge_of, outputs), grads, strict=True) if root and grad is not None]
    wanted = _edges("grad", "inputs", list(inputs)) if inputs else []
    backward_pass = BackwardPass(retain_graph, set(wanted), accumulate=False)
    backward_pass.run([root for root, _ in seeds], [grad for _, grad in seeds], create_graph)
    return [backward_pass.found.get(edge) for edge in wanted]


@operator(function=False, name="backward")
def _backward_method(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Add this tensor's gradient to the `grad` of each leaf that it depends on.

    Args:
        gradient: the gradient of this tensor, which may be left out if it has one element.
        retain_graph: keep the saved tensors, for another backward pass.
        create_graph: record the backward pass, so that gradients have gradients.
        inputs: the only tensors whose `grad` to fill.

    Example:
        >>> x = ef.tensor([1.0, 2.0], requires_grad=True)
        >>> x.square().sum().backward()
        >>> x.grad
        tensor([2., 4.])
    """
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


def _tracked_edge(name: str, tensor: Tensor) -> Edge:
    for transform in modes.stack.transforms:
        transform.before_backward([tensor], accumulates=False)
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
