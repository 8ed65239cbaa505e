"""Pickling and deep copies of tensors. Both keep views of one storage together."""

from __future__ import annotations

import copy
import copyreg
from typing import Any

from evenflame._core.operators import method
from evenflame._core.tensor import Tensor
from evenflame._ops.untyped_storage import window_on

PICKLE_VERSION = 1


def user_attributes(tensor: Tensor) -> dict[str, Any]:
    """What a program has set on the tensor."""
    return dict(vars(tensor))


def _rebuild_tensor(version: int, cls: type[Tensor], window: tuple[Any, ...], requires_grad: bool) -> Tensor:
    """Stored pickles name this function, so it must stay here and keep reading every version."""
    if version > PICKLE_VERSION:
        raise RuntimeError(f"this tensor was pickled in format {version}, by a newer evenflame. Upgrade to read it.")
    return Tensor._make_subclass(cls, window_on(*window), requires_grad)


@method
def __reduce_ex__(self: Tensor, protocol: Any) -> Any:
    # Subclasses follow what is registered for Tensor, as the `torch` alias does to have PyTorch's names written.
    if type(self).__reduce_ex__ is __reduce_ex__ and (registered := copyreg.dispatch_table.get(Tensor)):
        return registered(self)
    return own_reduction(self)


def own_reduction(self: Tensor) -> tuple[Any, ...]:
    window = self.untyped_storage(), self.dtype, self.storage_offset(), tuple(self.shape), self.stride()
    return _rebuild_tensor, (PICKLE_VERSION, type(self), window, self.requires_grad), user_attributes(self) or None


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("only leaf tensors support deepcopy. Use detach() or clone().")
    rebuild, arguments, _ = own_reduction(self)
    version, cls, (storage, *geometry), requires_grad = arguments
    memo[id(self)] = twin = rebuild(version, cls, (copy.deepcopy(storage, memo), *geometry), requires_grad)
    vars(twin).update(copy.deepcopy(user_attributes(self), memo))
    twin._grad = copy.deepcopy(self._grad, memo)
    return twin
