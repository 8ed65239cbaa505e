"""Derivatives of functions, all by reverse mode. They nest, since every backward pass can be recorded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core import differentiate
from evenflame._core.grad_mode import enable_grad, is_grad_enabled
from evenflame._core.graph import AccumulateGrad
from evenflame._core.operators import ops
from evenflame._core.pytree import tree_leaves as leaves
from evenflame._core.pytree import tree_map_broadcast as mapped
from evenflame._core.pytree import tree_structure
from evenflame._core.tensor import Tensor

Function = Callable[..., Any]
Positions = int | tuple[int, ...]


def _tracked(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise ValueError(f"only tensors can be differentiated by, but got {type(x).__name__}.")
    return x.view_as(x) if x.requires_grad else x.detach().requires_grad_()


def _depends_on_others(results: Sequence[Any], own: Sequence[Tensor]) -> bool:
    """Whether a leaf besides our own lies behind `results`, so that the caller may differentiate them again."""
    ours = set(map(id, own))
    waiting: list[Any] = [x.view_as(x).grad_fn for x in results if isinstance(x, Tensor)]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            if isinstance(node, AccumulateGrad) and id(node.variable) not in ours:
                return True
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `func(*primals)`, a function from its gradient to those of `primals`, and any second result."""
    with enable_grad():
        inputs = mapped(_tracked, primals)
        result = func(*inputs)
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError("with has_aux=True the function must return a pair.")
    output, *aux = result if has_aux else (result,)
    keeps_history = is_grad_enabled() and _depends_on_others(leaves(result), leaves(inputs))

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        given = leaves(mapped(lambda _, cotangent: cotangent, output, cotangents))
        used = [(y, cotangent) for y, cotangent in zip(leaves(output), given, strict=True) if y.requires_grad]
        if not used:
            return mapped(ops.zeros_like, inputs)
        if create_graph is None:
            create_graph = is_grad_enabled() and (keeps_history or any(x.requires_grad for x in given))
        roots, seeds = zip(*used, strict=True)
        keywords = {"create_graph": create_graph, "materialize_grads": True}
        return tree_structure(inputs).unflatten(
            differentiate.grad(roots, leaves(inputs), seeds, retain_graph, **keywords)
        )

    def released(x: Any) -> Any:
        return x.detach() if isinstance(x, Tensor) and not keeps_history else x

    return mapped(released, output), pull_back, *mapped(released, aux)


def _vjp_at(func: Function, argnums: Positions, has_aux: bool, arguments: Any, keywords: Any) -> tuple[Any, ...]:
    """As `vjp`, by the arguments at `argnums` alone. They are one primal, which is a tuple if `argnums` is."""
    if not all(-len(arguments) <= at < len(arguments) for at in leaves(argnums)):
        raise RuntimeError(f"argnums is {argnums}, but there are {len(arguments)} positional arguments.")

    def partial(chosen: Any) -> Any:
        complete = list(arguments)
        mapped(complete.__setitem__, argnums, chosen)
        return func(*complete, **keywords)

    return vjp(partial, mapped(arguments.__getitem__, argnums), has_aux=has_aux)


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `func`, whose result is a 0-d tensor, and that result."""

    @functools.wraps(func, updated=())
    def both(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        value, pull_back, *aux = _vjp_at(func, argnums, has_aux, arguments, keywords)
        if not isinstance(value, Tensor) or value.ndim:
            raise RuntimeError("grad: the function must return a 0-d tensor. Use jacrev or vjp for more.")
        return pull_back(ops.ones_like(value))[0], (value, *aux) if has_aux else value

    return both


def grad(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `func`, whose result is a 0-d tensor."""

    @functools.wraps(func, updated=())
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        found, value = grad_and_value(func, argnums, has_aux)(*arguments, **keywords)
        return (found, value[1]) if has_aux else found

    return gradient


def jacrev(func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    """Return a function that gives the Jacobian of `func`. It is made a row at a time, within any `chunk_size`."""

    @functools.wraps(func, updated=())
    def jacobian(*arguments: Any, **keywords: Any) -> Any:
        output, pull_back, *aux = _vjp_at(func, argnums, has_aux, arguments, keywords)
        zeros = [ops.zeros_like(y) for y in leaves(output)]

        def block(at: int, y: Tensor) -> Any:
            positions = ops.arange(y.numel(), device=y.device).view(y.shape)
            seeds = ([*zeros[:at], (positions == k).to(y.dtype), *zeros[at + 1 :]] for k in range(y.numel() or 1))
            rows = (pull_back(tree_structure(output).unflatten(seed))[0] for seed in seeds)
            return mapped(lambda *parts: ops.stack(parts)[: y.numel()].view((*y.shape, *parts[0].shape)), *rows)

        blocks = tree_structure(output).unflatten((block(at, y) for at, y in enumerate(zeros)))
        return (blocks, *aux) if has_aux else blocks

    return jacobian


def jacfwd(func: Function, argnums: Positions = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """The same as `jacrev`. `func` runs once, so all columns see the same random numbers."""
    if randomness == "different":
        raise NotImplementedError("jacfwd: randomness='different' is not implemented.")
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """Return a function that gives the Jacobian of the Jacobian of `func`."""
    return jacrev(jacrev(func, argnums), argnums)


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `func(*primals)`, its derivative in the direction of `tangents`, and any second result."""
    if strict:
        raise NotImplementedError("jvp: strict=True is not implemented.")
    output, pull_back, *aux = vjp(func, *primals, has_aux=has_aux)
    # Pulling back is linear, so its own pull-back pushes forward.
    return output, vjp(pull_back, mapped(ops.zeros_like, output))[1](tangents)[0], *aux
