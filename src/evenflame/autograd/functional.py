"""Derivatives of a function of tensors, at one point.

`inputs` is a tensor or a tuple of them, and so is what `func` returns. Results are nested in the same way. They have a
history only with `create_graph`. With `strict`, a derivative that is zero because nothing connects the two tensors is
an error. Everything runs in reverse mode, a row at a time, whatever `vectorize` and the strategies say.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.differentiate import grad
from evenflame._core.grad_mode import enable_grad
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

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


def _evaluate(func: _Function, inputs: Any, create_graph: bool) -> tuple[list[Tensor], Any, tuple[Tensor, ...]]:
    """Stand-ins for `inputs` that require grad, what `func` returns for them, and that as a tuple."""
    given = _as_tuple(inputs, "inputs")
    sources = [x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in given]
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
    """Return a block for each output and, within that, each input. Its shape is the output's and then the input's."""
    _check_strategy(strategy)
    sources, output, outputs = _evaluate(func, inputs, create_graph)

    def blocks(y: Tensor) -> Any:
        count = y.numel()
        positions = ops.arange(count, device=y.device).view(y.shape)
        seeds = ((positions == at).to(y.dtype) for at in range(count or 1))
        columns = zip(*(_pull_back([y], sources, [seed], create_graph, strict) for seed in seeds), strict=True)
        stacked = [ops.stack(rows)[:count].reshape((*y.shape, *rows[0].shape)) for rows in columns]
        return _result(inputs, stacked, create_graph)

    return _nested_like(output, [blocks(y) for y in outputs])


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
