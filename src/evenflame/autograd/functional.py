"""Derivatives of a function of tensors, at one point.

`inputs` is a tensor or a tuple of them, and so is what `func` returns. Results are nested in the same way. They have a
history only with `create_graph`. With `strict`, a derivative that is zero because nothing connects the two tensors is
an error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.differentiate import grad
from evenflame._core.grad_mode import enable_grad
from evenflame._core.modes import interpreting
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._transforms.forward import Forward
from evenflame._transforms.mapping import unit_vectors, vmap

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Function = Callable[..., Any]


def _as_tuple(values: Any, role: str) -> tuple[Tensor, ...]:
    tensors = values if isinstance(values, tuple) else (values,)
    if not all(isinstance(x, Tensor) for x in tensors):
        kinds = ", ".join(type(x).__name__ for x in tensors)
        raise TypeError(f"{role} must be a tensor or a tuple of tensors, but got {kinds}.")
    return tensors


def _nested_like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def _result(model: Any, tensors: Sequence[Tensor], create_graph: bool) -> Any:
    return _nested_like(model, [x if create_graph else x.detach() for x in tensors])


def _sources(inputs: Any, create_graph: bool) -> list[Tensor]:
    """Stand-ins for `inputs` that require grad."""
    given = _as_tuple(inputs, "inputs")
    return [x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in given]


def _evaluate(func: _Function, inputs: Any, create_graph: bool) -> tuple[list[Tensor], Any, tuple[Tensor, ...]]:
    """`_sources`, what `func` returns for them, and that as a tuple."""
    sources = _sources(inputs, create_graph)
    output = func(*sources)
    return sources, output, _as_tuple(output, "the function's result")


def _vectors(v: Any, partners: Sequence[Tensor]) -> Sequence[Tensor]:
    if v is None:
        if len(partners) != 1 or partners[0].numel() != 1:
            raise RuntimeError("v may be left out only where it would be one tensor with one element.")
        return [ops.ones_like(partners[0])]
    vectors = _as_tuple(v, "v")
    found, expected = ([list(x.shape) for x in tensors] for tensors in (vectors, partners))
    if found != expected:
        raise RuntimeError(f"v must have the shapes {expected}, but has {found}.")
    return vectors


def _pull_back(
    outputs: Sequence[Tensor], sources: Sequence[Tensor], vectors: Sequence[Tensor], create_graph: bool, strict: bool
) -> list[Tensor]:
    used = [at for at, y in enumerate(outputs) if y.requires_grad]
    roots, seeds = [outputs[at] for at in used], [vectors[at] for at in used]
    found = grad(roots, sources, seeds, True, create_graph, allow_unused=True) if used else [None] * len(sources)
    if strict and (len(used) < len(outputs) or any(x is None for x in found)):
        raise RuntimeError("a result or its derivative does not depend on an input, which strict=True forbids.")
    return [ops.zeros_like(source) if x is None else x for x, source in zip(found, sources, strict=True)]


def _with_gradient(func: _Function, inputs: Any, strict: bool) -> tuple[_Function, list[Tensor]]:
    """The gradient of `func` as a function, and a list to which each call of that adds `func`'s own value."""
    values = []

    def gradient(*sources: Tensor) -> Any:
        if not isinstance(value := func(*sources), Tensor) or value.numel() != 1:
            raise RuntimeError("a Hessian needs a function that returns one tensor with one element.")
        values.append(value)
        return _nested_like(inputs, _pull_back([value], sources, [ops.ones_like(value)], True, strict))

    return gradient, values


def _check_strategy(strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"the strategy must be 'reverse-mode' or 'forward-mode', but got {strategy!r}.")


@enable_grad()
def vjp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return `func(*inputs)`, and `v` times its Jacobian."""
    sources, output, outputs = _evaluate(func, inputs, create_graph)
    product = _pull_back(outputs, sources, _vectors(v, outputs), create_graph, strict)
    return _result(output, outputs, create_graph), _result(inputs, product, create_graph)


@enable_grad()
def jvp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return `func(*inputs)`, and its Jacobian times `v`."""
    sources, output, outputs = _evaluate(func, inputs, create_graph)
    # Pulling back is linear, so its own pull-back pushes forward.
    seeds = [ops.zeros_like(y, requires_grad=True) for y in outputs]
    pulled = _pull_back(outputs, sources, seeds, True, strict)
    product = _pull_back(pulled, seeds, _vectors(v, sources), create_graph, strict)
    return _result(output, outputs, create_graph), _result(output, product, create_graph)


@enable_grad()
def jacobian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Return a block for each output and, within that, each input. Its shape is the output's and then the input's.

    `vectorize` finds all rows in one pass under `vmap`, which is faster, takes more memory and gives the same bits.
    The `"forward-mode"` strategy finds columns instead, and is the cheaper one for few inputs and many outputs.
    """
    _check_strategy(strategy)
    if strategy == "forward-mode":
        return _jacobian_by_columns(func, inputs, create_graph, strict, vectorize)
    sources, output, outputs = _evaluate(func, inputs, create_graph)

    def blocks(y: Tensor) -> Any:
        rows = _for_each_element(lambda seed: _pull_back([y], sources, [seed], create_graph, strict), y, vectorize)
        return _result(inputs, [x.reshape((*y.shape, *x.shape[1:])) for x in rows], create_graph)

    return _nested_like(output, [blocks(y) for y in outputs])


def _for_each_element(function: _Function, like: Tensor, vectorize: bool) -> list[Tensor]:
    """The results of `function` for each unit vector of the shape of `like`, stacked."""
    count = like.numel()
    if vectorize and count:
        return [x.contiguous() for x in vmap(function, randomness="same")(unit_vectors(like, count))]
    positions = ops.arange(count, device=like.device).view(like.shape)
    results = (function((positions == at).to(like.dtype)) for at in range(count or 1))
    return [ops.stack(column)[:count] for column in zip(*results, strict=True)]


def _jacobian_by_columns(func: _Function, inputs: Any, create_graph: bool, strict: bool, vectorize: bool) -> Any:
    sources, output = _sources(inputs, create_graph), None

    def push_forward(at: int, tangent: Tensor) -> list[Tensor]:
        nonlocal output
        level = Forward()
        try:
            duals = [level.make_dual(x, tangent) if other == at else x for other, x in enumerate(sources)]
            with interpreting(level):
                output = func(*duals)
            found = [(y, level.tangent_of(y)) for y in _as_tuple(output, "the function's result")]
        finally:
            level.end()
        if strict and any(tangent is None for _, tangent in found):
            raise RuntimeError("a result or its derivative does not depend on an input, which strict=True forbids.")
        return [ops.zeros_like(y) if tangent is None else tangent for y, tangent in found]

    def blocks(at: int, x: Tensor) -> list[Tensor]:
        columns = _for_each_element(functools.partial(push_forward, at), x, vectorize)
        return [y.movedim(0, -1).contiguous().view((*y.shape[1:], *x.shape)) for y in columns]

    by_output = list(zip(*(blocks(at, x) for at, x in enumerate(sources)), strict=True))
    return _nested_like(output, [_result(inputs, row, create_graph) for row in by_output])


def hessian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Return the `jacobian` of the gradient of `func`, whose result has one element."""
    gradient, _ = _with_gradient(func, inputs, strict)
    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return `func(*inputs)`, which has one element, and `v` times its Hessian."""
    gradient, values = _with_gradient(func, inputs, strict)
    _, product = vjp(gradient, inputs, v, create_graph, strict)
    return _result(None, values, create_graph), product


def hvp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return `func(*inputs)`, which has one element, and its Hessian times `v`."""
    gradient, values = _with_gradient(func, inputs, strict)
    _, product = jvp(gradient, inputs, v, create_graph, strict)
    return _result(None, values, create_graph), product
