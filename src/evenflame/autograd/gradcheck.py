"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from evenflame._core.differentiate import grad
from evenflame._core.modes import changed_modes, interpreting
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._transforms.forward import Forward
from evenflame._transforms.mapping import unit_vectors, vmap

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, (tuple, list)) else (values,)


def _is_tracked(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _as_real(x: Tensor) -> Tensor:
    """A complex element counts as two real ones, both among the inputs and among the outputs."""
    return ops.view_as_real(x) if x.is_complex() else x


def _float_outputs(func: Callable[..., Any], inputs: Sequence[Any]) -> list[Tensor]:
    with changed_modes(grad=True):
        outputs = [x for x in _as_tuple(func(*inputs)) if isinstance(x, Tensor) and x.dtype._has_gradient]
        return [_as_real(x.to_dense()) for x in outputs]


def _flat(x: Tensor) -> np.ndarray:
    return _as_real(x.detach().to_dense()).double()._array().flatten()


def _is_tracked_sparse(x: Any) -> bool:
    return _is_tracked(x) and x._type.place.is_sparse


def _of_entries(func: Callable[..., Any], inputs: Sequence[Any], masked: bool | None) -> tuple[Any, tuple[Any, ...]]:
    """The same function and inputs, with the values of its entries in each sparse input's place."""
    if not any(map(_is_tracked_sparse, inputs)):
        return func, tuple(inputs)
    if not masked:
        raise NotImplementedError("gradcheck: a sparse input has gradients at its entries alone. Pass masked=True.")
    entries = {at: x.detach().to_sparse_coo().coalesce() for at, x in enumerate(inputs) if _is_tracked_sparse(x)}

    def of_values(*given: Any) -> Any:
        rebuilt = list(given)
        for at, x in entries.items():
            sparse = ops.sparse_coo_tensor(x.indices(), given[at], x.shape, is_coalesced=True)
            rebuilt[at] = sparse.to_sparse(layout=inputs[at].layout)
        return func(*rebuilt)

    values = {at: x.values().clone().requires_grad_() for at, x in entries.items()}
    return of_values, tuple(values.get(at, x) for at, x in enumerate(inputs))


def _for_each_element(function: Callable[[Tensor], list[Tensor]], like: Tensor, batched: bool) -> list[np.ndarray]:
    """For each result of `function`, a matrix with a row for each unit vector that has the shape of `like`."""
    units = unit_vectors(like, like.numel())
    results = vmap(function)(units) if batched else map(ops.stack, zip(*map(function, units), strict=True))
    return [_flat(x).reshape(like.numel(), -1) for x in results]


def _reverse_jacobians(outputs: Sequence[Tensor], x: Tensor, batched: bool) -> list[np.ndarray]:
    def jacobian(output: Tensor) -> np.ndarray:
        def row(seed: Tensor) -> list[Tensor]:
            return list(grad(output, x, seed, retain_graph=True, materialize_grads=True))

        if not (output.requires_grad and output.numel()):
            return np.zeros((output.numel(), _as_real(x).numel()))
        return _for_each_element(row, output, batched)[0]

    return list(map(jacobian, outputs))


def _forward_jacobians(func: Callable[..., Any], inputs: Sequence[Any], x: Tensor, batched: bool) -> list[np.ndarray]:
    def column(tangent: Tensor) -> list[Tensor]:
        level = Forward()
        try:
            dual = level.make_dual(x, ops.view_as_complex(tangent) if x.is_complex() else tangent)
            with interpreting(level):
                outputs = _float_outputs(func, [dual if other is x else other for other in inputs])
            return [ops.zeros_like(y) if (found := level.tangent_of(y)) is None else found for y in outputs]
        finally:
            level.end()

    return [columns.T for columns in _for_each_element(column, _as_real(x.detach()), batched)]


def _measured_jacobians(evaluate: Callable[[], list[Tensor]], x: Tensor, eps: float) -> list[np.ndarray]:
    """`x` is moved in place, since the function may reach it in other ways than as an argument."""
    values = _as_real(x.data)
    jacobians = [np.zeros((output.numel(), values.numel())) for output in evaluate()]
    for column, index in enumerate(np.ndindex(*values.shape)):
        original, sides = values[index].item(), []
        try:
            for shift in (eps, -eps):
                values[index] = original + shift
                sides.append([_flat(output) for output in evaluate()])
        finally:
            values[index] = original
        for jacobian, above, below in zip(jacobians, *sides, strict=True):
            jacobian[:, column] = (above - below) / (2 * eps)
    return jacobians


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    fast_mode: bool = False,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    masked: bool | None = None,
) -> bool:
    """Compare `func`'s Jacobian with central differences, for each input that requires grad. Use float64.

    `check_backward_ad` and `check_forward_ad` choose the modes of differentiation, and `check_batched_grad` and
    `check_batched_forward_grad` check each under `vmap` too. A sparse input needs `masked`, which checks its entries.

    The whole Jacobian is checked even in `fast_mode`, and every derivative here meets any `nondet_tol`. Gradients
    always have their input's dtype. Undefined gradients are tried only in that each output is differentiated alone.
    """
    if not (check_backward_ad or check_forward_ad):
        raise AssertionError("gradcheck: at least one of check_forward_ad and check_backward_ad must be True.")
    func, arguments = _of_entries(func, _as_tuple(inputs), masked)
    if not any(map(_is_tracked, arguments)):
        raise ValueError("gradcheck: at least one input must require grad.")

    def computed_jacobians(x: Tensor) -> Iterator[tuple[str, list[np.ndarray]]]:
        for batched in [False] * check_backward_ad + [True] * check_batched_grad:
            yield "Autograd" + " under vmap" * batched, _reverse_jacobians(_float_outputs(func, arguments), x, batched)
        for batched in [False] * check_forward_ad + [True] * check_batched_forward_grad:
            yield "Forward mode" + " under vmap" * batched, _forward_jacobians(func, arguments, x, batched)

    for position, x in enumerate(arguments):
        if not (_is_tracked(x) and x.numel()):
            continue
        measured = _measured_jacobians(lambda: _float_outputs(func, arguments), x, eps)
        for method, jacobians in computed_jacobians(x):
            for which, (computed, expected) in enumerate(zip(jacobians, measured, strict=True)):
                if np.allclose(computed, expected, rtol, atol):
                    continue
                if not raise_exception:
                    return False
                raise GradcheckError(
                    f"Jacobian mismatch for output {which} with respect to input {position}.\n"
                    f"Finite differences:\n{expected}\n{method}:\n{computed}"
                )
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck` for `func`'s derivative, as a function of the inputs and the upstream gradients."""
    options = {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev} | options
    func, arguments = _of_entries(func, _as_tuple(inputs), options.get("masked"))
    if grad_outputs is None:
        draws = np.random.default_rng(0)
        outputs = filter(_is_tracked, _float_outputs(func, arguments))
        grad_outputs = [ops.tensor(draws.uniform(-1, 1, x.shape), dtype=x.dtype, requires_grad=True) for x in outputs]

    def derivative(*given: Any) -> tuple[Tensor, ...]:
        own, upstream = given[: len(arguments)], list(map(_as_real, given[len(arguments) :]))
        outputs = list(filter(_is_tracked, _float_outputs(func, own)))
        return grad(outputs, list(filter(_is_tracked, own)), upstream, create_graph=True, materialize_grads=True)

    return gradcheck(derivative, (*arguments, *_as_tuple(grad_outputs)), **options)
