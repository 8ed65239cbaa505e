"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NoReturn, Self

from evenflame._core.operators import ops
from evenflame._core.overrides import disabled_torch_function
from evenflame._core.purity import pure
from evenflame._core.tensor import Tensor
from evenflame._ops.pickling import user_attributes

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]


@pure
class _CountsFlagged(type):
    """A tensor of another subclass, such as a DTensor, keeps its class and is an instance by a flag."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if super().__instancecheck__(instance):
            return True
        return isinstance(instance, Tensor) and vars(instance).get(vars(cls).get("_FLAG", ""), False)


class Parameter(Tensor, metaclass=_CountsFlagged):
    """A tensor that is trained. It shares `data`'s memory.

    Args:
        data: its values.
        requires_grad: False makes it frozen.

    Example:
        >>> module = nn.Module()
        >>> module.gain = nn.Parameter(ef.ones(2))
        >>> [name for name, _ in module.named_parameters()]
        ['gain']
    """

    _FLAG = "_is_param"
    __torch_function__ = staticmethod(disabled_torch_function)

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        data = ops.empty(0) if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: data must be a tensor, but got {type(data).__name__}.")
        made: Any = data.detach()
        if type(made) is Tensor:
            made = made._with_class(cls)
        else:
            made._is_param = True
        return made.requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = Tensor._make_subclass(type(self), self.detach().clone(), self.requires_grad)
        vars(twin).update(copy.deepcopy(user_attributes(self), memo))
        return twin


class Buffer(Tensor, metaclass=_CountsFlagged):
    """A tensor that belongs to a module's state but is not trained.

    Args:
        data: its values.
        persistent: whether it is in the state dict.

    Example:
        >>> module = nn.Module()
        >>> module.count = nn.Buffer(ef.zeros(1))
        >>> list(module.state_dict()), list(module.parameters())
        (['count'], [])
    """

    _FLAG = "_is_buffer"

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = ops.empty(0) if data is None else data
        made: Any = data.detach().requires_grad_(data.requires_grad)
        made.persistent, made._is_buffer = persistent, True
        return made


_CONVERSIONS = frozenset("to type cpu cuda half bfloat16 float double char short int long empty_like".split())  # noqa: SIM905
_NEED_NO_VALUES = frozenset(
    """
    __get__ __set__ __delete__ __format__ size dim copy_ is_complex is_floating_point get_device requires_grad_
    register_hook register_post_accumulate_grad_hook
    """.split()  # noqa: SIM905
)


class UninitializedTensorMixin(Tensor):
    """Stands in for a tensor whose shape a lazy module learns from its first input."""

    cls_to_become: type[Tensor]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in _CONVERSIONS:  # A converted buffer must stay lazy.
            return super().__torch_function__(func, types, args, kwargs)
        if func.__name__ in _NEED_NO_VALUES:
            return disabled_torch_function(func, types, args, kwargs)
        raise ValueError(
            f"{func.__name__} was given an uninitialized parameter or buffer, which has no values yet. "
            "Run the lazy module on an input first."
        )

    def materialize(self, shape: Sequence[int], device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary tensor of `shape`, with values still to be set."""
        self.data = ops.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become  # type: ignore[assignment]

    @property
    def shape(self) -> NoReturn:
        raise RuntimeError("an uninitialized parameter or buffer has no shape yet. Run the module on an input first.")

    def numel(self) -> NoReturn:
        raise ValueError("an uninitialized parameter or buffer has no elements yet. Run the module on an input first.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        make, arguments = self.__reduce_ex__(0)
        return make(*arguments)


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter that has no shape yet."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return Tensor._make_subclass(cls, ops.empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin):
    """A buffer that has no shape yet."""

    cls_to_become = Tensor

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Self:
        made = Tensor._make_subclass(cls, ops.empty(0, device=device, dtype=dtype), requires_grad)
        made.persistent, made._is_buffer = persistent, True
        return made


def is_lazy(param: Any) -> bool:
    """Return whether `param` still waits for its shape."""
    return isinstance(param, UninitializedTensorMixin)
