"""`functorch`, the older name of `torch.func`, which PyTorch installs as a package of its own."""

from evenflame.compat._placeholders import find as _placeholder
from evenflame.func import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp, vmap

__all__ = ["grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "vjp", "vmap"]

FunctionalModule = _placeholder("functorch", "FunctionalModule")
FunctionalModuleWithBuffers = _placeholder("functorch", "FunctionalModuleWithBuffers")
