"""Derivatives of functions by forward mode."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from evenflame._core.modes import interpreting
from evenflame._core.operators import ops
from evenflame._core.pytree import TreeSpec, broadcast_prefix, rebuild, tree_flatten, tree_map
from evenflame._core.tensor import Tensor
from evenflame._transforms.forward import Forward, checked_tangent
from evenflame._transforms.linearization import Linearization
from evenflame._transforms.mapping import unit_vectors, vmap
from evenflame.func._arguments import Function, Positions, of_chosen, split_aux
from evenflame.func._reverse import jacrev


def _tangents_for(name: str, primals: Any, leaves: Sequence[Any], tangents: Any) -> list[Tensor]:
    try:
        given = broadcast_prefix(tangents, primals)
    except ValueError as error:
        raise RuntimeError(f"{name}: the tangents must have the structure of the primals, but {error}") from None
    return [checked_tangent(name, x, tangent) for x, tangent in zip(leaves, given, strict=True)]


def _outputs_of(name: str, output: Any) -> tuple[list[Tensor], TreeSpec]:
    outputs, spec = tree_flatten(output)
    if others := [type(y).__name__ for y in outputs if not isinstance(y, Tensor)]:
        raise RuntimeError(f"{name}: the function must return tensors, but gave {others[0]}.")
    return outputs, spec


def _materialized(outputs: Sequence[Tensor], tangents: Sequence[Tensor | None]) -> list[Tensor]:
    """A tangent may be missing, or be an expanded view, where the caller expects a tensor like any other."""
    return [
        ops.zeros_like(y) if tangent is None else tangent.contiguous() if tangent._type.repeats_elements else tangent
        for y, tangent in zip(outputs, tangents, strict=True)
    ]


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `func(*primals)`, and its derivative in the direction of `tangents`.

    Args:
        primals: a tuple of the arguments, which are tensors or containers of them.
        tangents: a tuple of the same structure and shapes.
        strict: raise if a result does not depend on the primals, where its derivative would be zero.
        has_aux: `func` returns a pair, whose second item is not differentiated and is returned last.

    Example:
        >>> ef.func.jvp(ef.square, (ef.tensor([1.0, 2.0]),), (ef.ones(2),))
        (tensor([1., 4.]), tensor([2., 4.]))
    """
    if not isinstance(primals, (tuple, list)):
        raise RuntimeError(f"jvp: primals must be a tuple of the arguments, but got {type(primals).__name__}.")
    leaves, spec = tree_flatten(tuple(primals))
    directions, level = _tangents_for("jvp", tuple(primals), leaves, tangents), Forward()
    try:
        duals = rebuild(spec, map(level.make_dual, leaves, directions))
        with interpreting(level):
            output, aux = split_aux(func(*duals), has_aux)
        outputs, output_spec = _outputs_of("jvp", output)
        found = list(map(level.tangent_of, outputs))
    finally:
        level.end()
    if strict and any(tangent is None for tangent in found):
        raise RuntimeError("jvp: a result is independent of the primals, which strict=True forbids.")
    return output, rebuild(output_spec, iter(_materialized(outputs, found))), *aux


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """Return `func(*primals)`, and a function from tangents of the primals to the tangent of that result.

    `func` runs once, and its intermediate values are kept, so many directions cost less than as many calls of `jvp`.

    Example:
        >>> result, push_forward = ef.func.linearize(ef.square, ef.tensor([1.0, 2.0]))
        >>> push_forward(ef.ones(2))
        tensor([2., 4.])
    """
    leaves, spec = tree_flatten(primals)
    zeros, level = _tangents_for("linearize", primals, leaves, tree_map(ops.zeros_like, primals)), Linearization()
    try:
        duals = [level.make_dual(x.clone(), zero) for x, zero in zip(leaves, zeros, strict=True)]
        with interpreting(level):
            output = func(*rebuild(spec, iter(duals)))
    finally:
        level.end()
    outputs, output_spec = _outputs_of("linearize", output)

    def push_forward(*tangents: Any) -> Any:
        found = level.push_forward(duals, _tangents_for("linearize", primals, leaves, tangents), outputs)
        return rebuild(output_spec, iter(_materialized(outputs, found)))

    # A copy, since the steps may read the result's values.
    return tree_map(ops.clone, output), push_forward


def jacfwd(func: Function, argnums: Positions = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """Return a function that gives the Jacobian of `func`, as `jacrev` does, but by one batched forward pass.

    That is the cheaper way if the arguments have fewer elements than the results. All columns see the same random
    numbers, unless `randomness` is `"different"`.
    """

    @functools.wraps(func, updated=())
    def jacobian(*arguments: Any, **keywords: Any) -> Any:
        partial, chosen = of_chosen(func, argnums, arguments, keywords)
        leaves, spec = tree_flatten(chosen)
        if others := [type(x).__name__ for x in leaves if not isinstance(x, Tensor)]:
            raise ValueError(f"only tensors can be differentiated by, but got {others[0]}.")
        sizes = [x.numel() for x in leaves]
        units = [unit_vectors(x, sum(sizes), start) for x, start in zip(leaves, itertools.accumulate([0, *sizes]))]  # noqa: B905

        def column(*tangents: Tensor) -> tuple[Any, ...]:
            return jvp(partial, (chosen,), (rebuild(spec, iter(tangents)),), has_aux=has_aux)[1:]

        def blocks(columns: Tensor) -> Any:
            pieces = columns.movedim(0, -1).split(sizes, -1) if len(sizes) > 1 else [columns.movedim(0, -1)]
            shapes = ((*columns.shape[1:], *x.shape) for x in leaves)
            return rebuild(spec, (piece.contiguous().view(shape) for piece, shape in zip(pieces, shapes, strict=True)))

        out_dims = (0, None) if has_aux else 0
        found, *aux = vmap(column, 0, out_dims, "same" if randomness == "error" else randomness)(*units)
        return (tree_map(blocks, found), *aux) if has_aux else tree_map(blocks, found)

    return jacobian


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """Return a function that gives the second derivatives of `func`, by forward mode over reverse mode.

    Example:
        >>> ef.func.hessian(ef.prod)(ef.tensor([1.0, 2.0]))
        tensor([[0., 1.],
                [1., 0.]])
    """
    return jacfwd(jacrev(func, argnums), argnums)
