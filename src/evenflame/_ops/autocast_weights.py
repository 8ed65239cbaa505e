"""The 16-bit copies of weights that `autocast` keeps, so that it does not convert a weight on every call."""

from __future__ import annotations

from evenflame._core import dtypes
from evenflame._core.graph import record
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.operators import method
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU
from evenflame._ops.conversion import Convert


def _is_weight(x: Tensor) -> bool:
    """A parameter, a leaf that is trained, or a view of all of one."""
    owner = x if x._base is None else x._base
    is_trainable = owner._requires_grad or type(owner) is not Tensor
    return is_trainable and owner._node is None and owner._type.numel == x._type.numel


@method
def _cast_for_product(self: Tensor, dtype: dtypes.dtype) -> Tensor:
    """`self.to(dtype)`, for a caller that only reads the result.

    A weight's copy lives until the weight is next written. It is kept from the second request on, since a weight in
    training changes between requests.
    """
    storage = self._storage
    if modes.stack is not EMPTY or self._type.place is not CPU or storage.escaped or not _is_weight(self):
        return self.to(dtype)
    if storage.derived is None:
        storage.derived = {}
    known, convert = storage.derived, Convert(dtype)
    key = convert, self._type, self._offset
    if (kept := known.get(key)) is None:
        converted = convert(self)
        known[key] = converted.detach() if key in known else None
        return converted
    # Each use has a node of its own, so gradients are added as they are without the copy.
    converted = kept.detach()
    if modes.grad and self.requires_grad:
        record(convert, (self,), (converted,))
    return converted
