"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenflame._core.differentiate import grad
from evenflame._core.modes import changed_modes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, (tuple, list)) else (values,)


def _is_tracked(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _float_outputs(func: Callable[..., Any], inputs: Sequence[Any]) -> list[Tensor]:
    with changed_modes(grad=True):
        outputs = [x for x in _as_tuple(func(*inputs)) if isinstance(x, Tensor) and x.dtype._has_gradient]
        return [ops.view_as_real(x) if x.is_complex() else x for x in outputs]


def _flat(x: Tensor) -> np.ndarray:
    return x.detach().double()._array().flatten()


def _recorded_jacobian(output: Tensor, x: Tensor) -> np.ndarray:
    jacobian = np.zeros((output.numel(), x.numel()))
    for row, index in enumerate(np.ndindex(*output.shape) if output.requires_grad else ()):
        chosen = ops.zeros_like(output)
        chosen[index] = 1
        jacobian[row] = _flat(grad(output, x, chosen, retain_graph=True, materialize_grads=True)[0])
    return jacobian


def _measured_jacobians(evaluate: Callable[[], list[Tensor]], x: Tensor, eps: float) -> list[np.ndarray]:
    """`x` is moved in place, since the function may reach it in other ways than as an argument."""
    jacobians, values = [np.zeros((output.numel(), x.numel())) for output in evaluate()], x.data
    for column, index in enumerate(np.ndindex(*x.shape)):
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
) -> bool:
    """Compare `func`'s Jacobian with central differences, for each input that requires grad. Use float64.

    The whole Jacobian is checked even in `fast_mode`, and every derivative here meets any `nondet_tol`. Batched
    gradients are found one at a time, and gradients always have their input's dtype, so neither needs a check.
    Undefined gradients are tried only in that each output is differentiated alone.
    """
    if check_forward_ad or check_batched_forward_grad or not check_backward_ad:
        raise NotImplementedError("gradcheck: there is no forward mode to check.")
    arguments = _as_tuple(inputs)
    if not any(map(_is_tracked, arguments)):
        raise ValueError("gradcheck: at least one input must require grad.")
    for position, x in enumerate(arguments):
        if not _is_tracked(x):
            continue
        measured = _measured_jacobians(lambda: _float_outputs(func, arguments), x, eps)
        for which, (output, expected) in enumerate(zip(_float_outputs(func, arguments), measured, strict=True)):
            recorded = _recorded_jacobian(output, x)
            if np.allclose(recorded, expected, rtol, atol):
                continue
            if not raise_exception:
                return False
            raise GradcheckError(
                f"Jacobian mismatch for output {which} with respect to input {position}.\n"
                f"Finite differences:\n{expected}\nAutograd:\n{recorded}"
            )
    return True


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """`gradcheck` for `func`'s derivative, as a function of the inputs and the upstream gradients."""
    arguments = _as_tuple(inputs)
    if grad_outputs is None:
        draws = np.random.default_rng(0)
        outputs = filter(_is_tracked, _float_outputs(func, arguments))
        grad_outputs = [ops.tensor(draws.uniform(-1, 1, x.shape), dtype=x.dtype, requires_grad=True) for x in outputs]

    def derivative(*given: Any) -> tuple[Tensor, ...]:
        own, upstream = given[: len(arguments)], given[len(arguments) :]
        outputs = list(filter(_is_tracked, _float_outputs(func, own)))
        return grad(outputs, list(filter(_is_tracked, own)), upstream, create_graph=True, materialize_grads=True)

    return gradcheck(derivative, (*arguments, *_as_tuple(grad_outputs)), **options)
