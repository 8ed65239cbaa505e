"""Exchanging two tensors' contents."""

from __future__ import annotations

from evenflame._core.tensor import Tensor


def _slots(x: Tensor) -> set[str]:
    return {name for cls in type(x).__mro__ for name in vars(cls).get("__slots__", ())} - {"__weakref__"}


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange all that two tensors are, but their identities: values, class, history, gradient and attributes.

    Example:
        >>> a, b = ef.zeros(2), ef.ones(3)
        >>> ef.utils.swap_tensors(a, b)
        >>> a
        tensor([1., 1., 1.])
    """
    for name, x in (("t1", t1), ("t2", t2)):
        if x._autograd.accumulator is not None and x._autograd.accumulator() is not None:
            raise RuntimeError(f"swap_tensors: a live graph would send the gradient of {name} to the wrong tensor.")
        if x.retains_grad:
            raise RuntimeError(f"swap_tensors: {name} retains its gradient, which would reach the wrong tensor.")
    if _slots(t1) != _slots(t2):
        raise RuntimeError("swap_tensors: the two classes have different __slots__.")
    for name in ("__class__", *_slots(t1)):
        first, second = getattr(t1, name), getattr(t2, name)
        setattr(t1, name, second)
        setattr(t2, name, first)
