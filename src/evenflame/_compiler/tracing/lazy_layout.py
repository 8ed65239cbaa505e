"""A result that stays in its kernel's layout until eager code needs it.

Most results of a compiled forward pass are only saved for the backward pass, whose kernels prefer that layout too.
"""

from __future__ import annotations

from evenflame._codegen.forking import Lock
from evenflame._compiler.tracing.trace import pending_tensor
from evenflame._core.interpreters import EMPTY, LazyTracer
from evenflame._core.modes import changed_modes
from evenflame._core.storage import Pending, Storage
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import TensorType


class LazyRelayout(LazyTracer):
    """The source of a storage that should hold `values` as `type`."""

    def __init__(self, values: Tensor, type: TensorType) -> None:
        self.values, self.type = values, type
        self._lock = Lock()

    def settle(self, storage: Storage) -> None:
        assert isinstance(storage, Pending)
        with self._lock, changed_modes(stack=EMPTY, grad=False):
            if storage.source is self:
                memory = uninitialised(self.type).copy_(self.values)._storage
                storage.owner, storage.address, storage.source = memory.owner, memory.address, None


def as_computed(x: Tensor) -> Tensor:
    """The same values, in the layout that they already have."""
    source = x._storage.source if type(x._storage) is Pending else None
    return source.values if type(source) is LazyRelayout and source.type is x._type else x


def storage_of(values: Tensor, type: TensorType) -> Storage:
    """A storage that holds the values as `type`, or will when that is asked of it."""
    return (values if values._type is type else pending_tensor(type, LazyRelayout(values, type)))._storage
