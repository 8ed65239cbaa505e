"""Python's own operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from evenflame._core.operators import method, ops
from evenflame._core.tensor import Tensor
from evenflame._ops.arithmetic import ADD, DIV, MUL, SUB
from evenflame._ops.products.matrices import matmul

_OPERANDS = (Tensor, float, int, complex, np.ndarray, np.number, np.bool_)


def _late(name: str) -> Callable[..., Tensor]:
    return lambda *operands, **out: getattr(ops, name)(*operands, **out)


def _forms(apply: Callable[..., Tensor], in_place_name: str) -> dict[str, Callable[..., Tensor]]:
    def plain(self: Tensor, other: Any) -> Tensor:
        return apply(self, other) if type(other) is Tensor or isinstance(other, _OPERANDS) else NotImplemented

    def reflected(self: Tensor, other: Any) -> Tensor:
        return apply(other, self) if isinstance(other, _OPERANDS) else NotImplemented

    def in_place(self: Tensor, other: Any) -> Tensor:
        return getattr(self, in_place_name)(other) if isinstance(other, _OPERANDS) else NotImplemented

    return {"": plain, "r": reflected, "i": in_place}


# The commonest four go straight to their primitives.
_DIRECT = {"add": ADD, "sub": SUB, "mul": MUL, "div": DIV}
_THIN = [prefix + name for prefix in ("", "r") for name in ("add", "sub", "mul", "truediv")]
_ARITHMETIC = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "div": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}


def _publish(name: str, form: Callable[..., Tensor]) -> None:
    form.__name__ = form.__qualname__ = f"__{name}__"
    method(form).may_decompose = name not in _THIN  # type: ignore[attr-defined]


for _symbol, _name in _ARITHMETIC.items():
    for _prefix, _form in _forms(_DIRECT.get(_name) or _late(_name), f"{_name}_").items():
        _publish(_prefix + _symbol, _form)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _publish(_name, _forms(_late(_name), "")[""])


@method
def __matmul__(self: Tensor, other: Any) -> Tensor:
    if isinstance(other, Tensor):
        return matmul(self, other)
    return matmul(self, ops.as_tensor(other)) if isinstance(other, np.ndarray) else NotImplemented


@method
def __rmatmul__(self: Tensor, other: Any) -> Tensor:
    return matmul(ops.as_tensor(other), self) if isinstance(other, (Tensor, np.ndarray)) else NotImplemented


@method
def __neg__(self: Tensor) -> Tensor:
    return self.neg()


@method
def __pos__(self: Tensor) -> Tensor:
    return self.positive()


@method
def __abs__(self: Tensor) -> Tensor:
    return self.abs()


@method
def __invert__(self: Tensor) -> Tensor:
    return self.bitwise_not()


@method
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0) if self.ndim else self


@method
def __contains__(self: Tensor, element: Any) -> bool:
    return bool(ops.eq(self, element)._array().any())
