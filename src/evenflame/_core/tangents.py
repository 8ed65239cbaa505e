"""The forward-mode rules that primitives share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from evenflame._core.engine import BackwardPass, fitted, nodes_leading_to
from evenflame._core.graph import Call, Gradients, edge_of
from evenflame._core.interpreters import recording_inside_transforms
from evenflame._core.modes import changed_modes, modes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

if TYPE_CHECKING:
    from evenflame._core.primitive import Primitive


def linear_jvp(primitive: Primitive, call: Call, tangents: Gradients) -> Any:
    def stand_in(x: Any, tangent: Tensor | None) -> Any:
        if tangent is not None:
            return tangent
        is_constant = isinstance(x, Tensor) and x.dtype.is_floating_point
        return ops.zeros((), dtype=x.dtype, device=x.device).expand(x.shape) if is_constant else x

    return primitive(*map(stand_in, call.operands, tangents))


def has_tangent(x: Tensor) -> bool:
    """Whether some level of forward mode follows `x`, perhaps from outside a `vmap`."""
    tensors = [x]
    for transform in reversed(modes.stack.transforms):
        if transform.makes_tangents and any(map(transform.differentiates, tensors)):
            return True
        tensors += [part for tensor in tensors for part in transform.parts(tensor)]
    return False


def total(*terms: Tensor | None) -> Tensor | None:
    """The sum of the terms that are not None."""
    given = [term for term in terms if term is not None]
    return sum(given[1:], given[0]) if given else None


def transposed_vjp(primitive: Primitive, call: Call, tangents: Gradients) -> Gradients:
    return transposed(primitive.name, lambda grads: primitive.vjp(call, *grads), call, tangents)


def transposed(name: str, pull_back: Callable[[Gradients], Gradients], call: Call, tangents: Gradients) -> Gradients:
    """Push tangents forward with only a rule that pulls gradients back: that is linear, so its gradient is the map."""
    seeds = [
        ops.ones(x.shape, dtype=x.dtype, device=x.device, requires_grad=True)
        if isinstance(x, Tensor) and x.dtype._has_gradient
        else None
        for x in call.outputs
    ]
    edges = list(map(edge_of, seeds))
    wanted = {edge for edge in edges if edge is not None}
    roots, directions = [], []
    with changed_modes(grad=True), recording_inside_transforms(modes.stack):
        for x, tangent, grad in zip(call.operands, tangents, pull_back(seeds), strict=True):
            if tangent is None or grad is None:
                continue
            root = edge_of(grad := fitted(grad, x._type))
            if root is not None and (root in wanted or root[0] in nodes_leading_to(wanted, [root])):
                roots.append(root)
                directions.append(tangent)
            elif grad.any():
                raise NotImplementedError(f"{name} has no jvp, and autograd cannot follow its backward to derive one.")
    backward_pass = BackwardPass(True, wanted, accumulate=False)
    backward_pass.run(roots, directions, modes.grad)
    return [None if edge is None else backward_pass.found.get(edge) for edge in edges]
