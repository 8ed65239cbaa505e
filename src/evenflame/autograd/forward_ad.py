"""Forward-mode differentiation with dual tensors, which carry a tangent through every operator."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, NamedTuple

from evenflame._core.modes import modes
from evenflame._core.tensor import Tensor
from evenflame._transforms.batching import Batching
from evenflame._transforms.forward import Forward, checked_tangent

__all__ = ["UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual", "unpack_dual"]


class _Entered(threading.local):
    level: Forward | None = None


_entered = _Entered()


class UnpackedDualTensor(NamedTuple):
    """What `unpack_dual` returns."""

    primal: Tensor
    tangent: Tensor | None


def enter_dual_level() -> int:
    """Start forward mode on this thread, and return the level's number. `dual_level` does this in a `with` block."""
    if _entered.level is not None:
        raise RuntimeError("Nested forward mode AD is not supported by dual_level. Nest evenflame.func.jvp instead.")
    _entered.level = Forward()
    modes.stack = modes.stack.plus(_entered.level)
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """End forward mode. Every dual tensor loses its tangent."""
    forward = _level("exit_dual_level", level)
    modes.stack, _entered.level = modes.stack.minus(forward), None
    forward.end()


class dual_level(contextlib.ContextDecorator):
    """The context in which tensors can have tangents.

    Example:
        >>> from evenflame.autograd import forward_ad
        >>> with forward_ad.dual_level():
        ...     x = forward_ad.make_dual(ef.tensor(3.0), ef.tensor(1.0))
        ...     forward_ad.unpack_dual(x * x).tangent
        tensor(6.)
    """

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: Any) -> None:
        exit_dual_level()


def _level(name: str, number: int | None) -> Forward:
    if _entered.level is None or number not in (None, 0):
        raise RuntimeError(f"{name}: there is no such level of forward mode. Enter dual_level() first.")
    return _entered.level


def _check_unmapped(level: Forward, *tensors: Tensor) -> None:
    """A level outside `vmap` sees whole batches, and so cannot give or take one slice's tangent."""
    transforms = modes.stack.transforms
    for inner in transforms[transforms.index(level) + 1 :] if level in transforms else ():
        if isinstance(inner, Batching) and any(map(inner.owns, tensors)):
            inner.give_up("it packs or unpacks a dual tensor")


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """Return a view of `tensor` that carries `tangent`, which has the same shape."""
    forward = _level("make_dual", level)
    tangent = checked_tangent("make_dual", tensor, tangent)
    _check_unmapped(forward, tensor, tangent)
    if forward.differentiates(tangent):
        raise RuntimeError("make_dual: a tangent cannot itself have a tangent at the same level.")
    return forward.make_dual(tensor, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """Return a view of `tensor` without its tangent, and that tangent, or None if it has none."""
    if _entered.level is None and level is None:
        return UnpackedDualTensor(tensor, None)
    forward = _level("unpack_dual", level)
    _check_unmapped(forward, tensor)
    return UnpackedDualTensor(forward.primal_of(tensor), forward.tangent_of(tensor))
