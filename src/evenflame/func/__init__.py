"""Modules as functions of their parameters, and transformations of functions."""

from evenflame._transforms.mapping import vmap
from evenflame.func._ensembles import stack_module_state
from evenflame.func._forward import hessian, jacfwd, jvp, linearize
from evenflame.func._reverse import grad, grad_and_value, jacrev, vjp
from evenflame.nn.utils.stateless import functional_call

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "stack_module_state",
    "vjp",
    "vmap",
]
