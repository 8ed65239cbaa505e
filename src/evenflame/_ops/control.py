"""Branches and loops on a tensor's value. They read it, as Python's own `if` and `while` do, but can be exported."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.operators import plain_function
from evenflame._core.tensor import Tensor


def _tracer_of(truth: Any) -> Any:
    return truth._tracer_of_values() if isinstance(truth, Tensor) else None


@plain_function
def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """Return `true_fn(*operands)` if `pred` holds, or else `false_fn(*operands)`."""
    if tracer := _tracer_of(pred):
        return tracer.trace_cond(pred, lambda: true_fn(*operands), lambda: false_fn(*operands))
    return (true_fn if pred else false_fn)(*operands)


@plain_function
def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]) -> Any:
    """Replace the carried values by `body_fn` of them for as long as `cond_fn` of them holds."""
    while not (tracer := _tracer_of(goes_on := cond_fn(*carried_inputs))):
        if not goes_on:
            return carried_inputs
        carried_inputs = body_fn(*carried_inputs)
    return tracer.trace_loop(cond_fn, body_fn, carried_inputs)
