"""Modules as functions of their parameters, and transformations of functions."""

from evenflame.func._derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp
from evenflame.func._mapping import stack_module_state, vmap
from evenflame.nn.utils.stateless import functional_call

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]
