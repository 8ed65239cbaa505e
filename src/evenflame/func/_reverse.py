"""Derivatives of functions by reverse mode. They nest, since every backward pass can be recorded."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from evenflame._core.differentiate import pulled_back, tracked
from evenflame._core.graph import AccumulateGrad, Node, edge_of
from evenflame._core.interpreters import recording_inside_transforms
from evenflame._core.modes import changed_modes, modes
from evenflame._core.operators import ops
from evenflame._core.pytree import broadcast_prefix, rebuild, tree_flatten, tree_leaves, tree_map
from evenflame._core.tensor import Tensor
from evenflame._transforms.batching import without_any_history
from evenflame._transforms.mapping import unit_vectors, vmap
from evenflame.func._arguments import Function, Positions, of_chosen, split_aux


def _tracked(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise ValueError(f"only tensors can be differentiated by, but got {type(x).__name__}.")
    return tracked(x)


def _with_parts(values: Sequence[Any]) -> list[Tensor]:
    """The tensors among `values`, and the batches and tangents that lie behind them, each with its own history."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    for transform in reversed(modes.stack.transforms):
        tensors += [part for x in tensors for part in transform.parts(x)]
    return tensors


def _depends_on_others(results: Sequence[Any], own: Sequence[Tensor]) -> bool:
    """Whether a leaf besides our own lies behind `results`, so that the caller may differentiate them again."""
    ours = set(map(id, own))
    waiting = [edge[0] for edge in map(edge_of, _with_parts(results)) if edge]
    seen: set[Node] = set()
    while waiting:
        if (node := waiting.pop()) not in seen:
            if isinstance(node, AccumulateGrad) and id(node.variable) not in ours:
                return True
            seen.add(node)
            waiting += [edge[0] for edge in node.edges if edge]
    return False


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `func(*primals)`, and a function from a gradient of that result to the gradients of `primals`.

    Args:
        func: takes and returns tensors, or containers of them.
        has_aux: `func` returns a pair, whose second item is not differentiated and is returned last.

    Example:
        >>> result, pull_back = ef.func.vjp(ef.square, ef.tensor([1.0, 2.0]))
        >>> pull_back(ef.ones(2))
        (tensor([2., 4.]),)
    """
    leaves, spec = tree_flatten(primals)
    with changed_modes(grad=True), recording_inside_transforms(modes.stack):
        inputs = list(map(_tracked, leaves))
        result = func(*rebuild(spec, iter(inputs)))
    output, aux = split_aux(result, has_aux)
    outputs = tree_leaves(output)
    if others := [type(y).__name__ for y in outputs if not isinstance(y, Tensor)]:
        raise RuntimeError(f"the function to differentiate must return tensors, but gave {others[0]}.")
    keeps_history = modes.grad and _depends_on_others([*outputs, *tree_leaves(aux)], inputs)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        given = broadcast_prefix(cotangents, output)
        for y, cotangent in zip(outputs, given, strict=True):
            if y.requires_grad and not (isinstance(cotangent, Tensor) and cotangent.shape == y.shape):
                raise RuntimeError(f"vjp: the gradient of an output that is {y._type} must be a tensor of its shape.")
        if create_graph is None:
            create_graph = modes.grad and (keeps_history or any(x.requires_grad for x in _with_parts(given)))
        found = pulled_back(outputs, inputs, given, retain_graph, create_graph)
        zeros = functools.partial(ops.zeros_like, requires_grad=create_graph and not modes.stack.transforms)
        return rebuild(spec, (zeros(x) if grad is None else grad for x, grad in zip(inputs, found, strict=True)))

    def released(x: Any) -> Any:
        return without_any_history(x) if isinstance(x, Tensor) and not keeps_history else x

    return tree_map(released, output), pull_back, *tree_map(released, aux)


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `func`, whose result is a 0-d tensor, and that result."""

    @functools.wraps(func, updated=())
    def both(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        value, pull_back, *aux = vjp(*of_chosen(func, argnums, arguments, keywords), has_aux=has_aux)
        if not isinstance(value, Tensor) or value.ndim:
            raise RuntimeError("grad: the function must return a 0-d tensor. Use jacrev or vjp for more.")
        seed = ops.ones((), dtype=value.dtype, device=value.device) if modes.stack.transforms else ops.ones_like(value)
        return pull_back(seed)[0], (value, *aux) if has_aux else value

    return both


def grad(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `func`, whose result is a 0-d tensor.

    Args:
        argnums: which argument to differentiate by. For a tuple, the gradients come as a tuple.
        has_aux: `func` returns a pair, whose second item is not differentiated and is returned after the gradient.

    Example:
        >>> ef.func.grad(lambda x: x * x)(ef.tensor(3.0))
        tensor(6.)
    """
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        found, value = both(*arguments, **keywords)
        return (found, value[1]) if has_aux else found

    return gradient


def jacrev(func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    """Return a function that gives the Jacobian of `func`, by one batched backward pass for each of its results.

    A block has a result's dimensions and then an argument's. `chunk_size` bounds the rows that are made at once.

    Example:
        >>> ef.func.jacrev(ef.square)(ef.tensor([1.0, 2.0]))
        tensor([[2., 0.],
                [0., 4.]])
    """

    @functools.wraps(func, updated=())
    def jacobian(*arguments: Any, **keywords: Any) -> Any:
        output, pull_back, *aux = vjp(*of_chosen(func, argnums, arguments, keywords), has_aux=has_aux)
        outputs, spec = tree_flatten(output)

        def block(at: int, y: Tensor) -> Any:
            def row(seed: Tensor) -> Any:
                seeds = (seed if other == at else ops.zeros_like(z) for other, z in enumerate(outputs))
                return pull_back(rebuild(spec, seeds))[0]

            rows = vmap(row, randomness="different", chunk_size=chunk_size)(unit_vectors(y, y.numel()))
            return tree_map(lambda x: x.reshape((*y.shape, *x.shape[1:])).contiguous(), rows)

        blocks = rebuild(spec, (block(at, y) for at, y in enumerate(outputs)))
        return (blocks, *aux) if has_aux else blocks

    return jacobian
