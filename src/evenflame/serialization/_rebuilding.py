"""Making tensors from what a pickle says of them, believing none of it."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

from evenflame._codegen.weak import WeakKeys
from evenflame._core import devices, dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops.untyped_storage import UntypedStorage, window_on
from evenflame.nn.parameter import Parameter
from evenflame.serialization._errors import CheckpointError, damaged
from evenflame.serialization._names import DTYPE_OF, counterpart, is_pytorchs
from evenflame.serialization._restricted import RestrictedUnpickler, set_attributes
from evenflame.serialization._source import Source

Fetch = Callable[[str, int, int], UntypedStorage]
"""From a storage's key, its size in bytes and its elements' size."""

_MOST_DIMENSIONS = 64

LABELS: WeakKeys[UntypedStorage, dtypes.dtype] = WeakKeys()
"""The dtype that a pickle gives a storage, and so the tensors on it. Storages have none of their own."""


def whole_numbers(values: Any) -> tuple[int, ...]:
    is_short = isinstance(values, (tuple, list)) and len(values) <= _MOST_DIMENSIONS
    if not is_short or not all(type(x) is int and 0 <= x < 1 << 63 for x in values):
        raise damaged(f"sizes, strides and offsets must be at most {_MOST_DIMENSIONS} numbers from 0 to 2^63")
    return tuple(values)


def checked_window(storage: UntypedStorage, dtype: dtypes.dtype, offset: Any, size: Any, stride: Any) -> Tensor:
    size, stride, (offset,) = whole_numbers(size), whole_numbers(stride), whole_numbers([offset])
    end = (offset + 1 + sum((count - 1) * step for count, step in zip(size, stride, strict=True))) * dtype.itemsize
    if all(size) and end > storage.nbytes():
        raise damaged(f"a tensor of shape {list(size)} needs {end} bytes, but its storage has {storage.nbytes()}")
    return window_on(storage, dtype, offset if all(size) else 0, size, stride)


def _tensor(
    storage: Any, offset: Any, size: Any, stride: Any, requires_grad: Any = False, hooks: Any = None, flags: Any = None
) -> Tensor:
    return _tensor_of_dtype(storage, offset, size, stride, requires_grad, hooks, LABELS[storage], flags)


def _tensor_of_dtype(
    storage: Any, offset: Any, size: Any, stride: Any, requires_grad: Any, hooks: Any, dtype: Any, flags: Any = None
) -> Tensor:
    tensor = checked_window(storage, dtype, offset, size, stride)
    if flags:  # PyTorch conjugates and negates lazily, and saves the values from before.
        if type(flags) is not dict or flags.keys() - {"conj", "neg"} or tensor.nbytes > storage.nbytes():
            raise CheckpointError("a tensor was saved with unknown flags, or as an expanded conjugate. Clone it first.")
        tensor = tensor.conj() if flags.get("conj") else tensor
        tensor = -tensor if flags.get("neg") else tensor
    return tensor.requires_grad_(bool(requires_grad))


def _parameter(data: Tensor, requires_grad: bool, hooks: Any = None, state: Any = None) -> Tensor:
    return set_attributes(Parameter(data, bool(requires_grad)), state)


def _subclass(rebuild: Callable[..., Any], cls: type[Tensor], arguments: tuple[Any, ...], state: Any) -> Tensor:
    # Only our own functions, or this would be a way to call anything with any arguments.
    is_ours = any(rebuild is own for own in (_meta_tensor, _sparse_tensor, _tensor, _tensor_of_dtype))
    if not is_ours or type(arguments) is not tuple or not issubclass(cls, Tensor):
        raise damaged("a tensor subclass is not built from a tensor")
    plain = rebuild(*arguments)
    if cls is Tensor:
        return set_attributes(plain, state)
    return set_attributes(Tensor._make_subclass(cls, plain, plain.requires_grad), state)


def _meta_tensor(dtype: dtypes.dtype, size: Any, stride: Any, requires_grad: bool) -> Tensor:
    made = ops.empty_strided(whole_numbers(size), whole_numbers(stride), dtype=dtype, device="meta")
    return made.requires_grad_(bool(requires_grad))


def _layout(name: str) -> devices.layout:
    for layout in (devices.strided, devices.sparse_coo, devices.sparse_csr, devices.sparse_csc):
        if name == str(layout):
            return layout
    raise CheckpointError(f"the file has a tensor whose layout is {name}, which evenflame lacks.")


def _sparse_tensor(layout: Any, parts: Any) -> Tensor:
    count = 2 if layout is devices.sparse_coo else 3
    if type(parts) is not tuple or len(parts) <= count or not all(type(x) is Tensor for x in parts[:count]):
        raise damaged("a sparse tensor is not made of indices, values and a shape")
    *indices, values = parts[:count]
    if any(x.nbytes > x._storage.size or x.is_meta for x in indices):  # Checking an expanded one would take for ever.
        raise CheckpointError("a sparse tensor's indices are expanded, or mapped to the meta device.")
    arguments = *indices, values.detach(), whole_numbers(parts[count])
    try:
        if layout is devices.sparse_coo:
            made: Tensor = ops.sparse_coo_tensor(*arguments, is_coalesced=parts[count + 1 :] == (True,))
        else:
            made = ops.sparse_compressed_tensor(*arguments, layout=layout)
    except NotImplementedError as error:
        raise CheckpointError(str(error)) from None
    except RuntimeError as error:
        raise damaged(str(error).rstrip(".")) from None
    return made.requires_grad_(values.requires_grad)


REBUILDERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_of_dtype,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
    "torch._utils._rebuild_sparse_tensor": _sparse_tensor,
    "torch._tensor._rebuild_from_type_v2": _subclass,
    "torch.serialization._get_layout": _layout,
}


class Rebuilder:
    """The settings and the storages of one load. Without a `pickle_module`, no code from the file runs."""

    def __init__(self, map_location: Any, pickle_module: Any, options: dict[str, Any]) -> None:
        self.map_location, self.pickle_module, self.options = map_location, pickle_module, options
        self.storages: dict[str, UntypedStorage] = {}

    def relocated(self, storage: UntypedStorage, location: str) -> UntypedStorage:
        where = self.map_location
        if callable(where) and (moved := where(storage, location)) is not None:
            return moved
        if isinstance(where, dict):
            location = where.get(location, location)
        elif where is not None and not callable(where):
            location = where
        if (kind := str(location).partition(":")[0]) not in ("cpu", "meta"):
            raise CheckpointError(
                f"the file's tensors are on {location}, and evenflame has only CPUs. Pass map_location='cpu'."
            )
        return storage if kind == "cpu" else UntypedStorage(storage.nbytes(), device="meta")

    def unpickle(self, source: Source, fetch: Fetch) -> Any:
        known = self._known_names()

        def persistent_load(description: Any) -> Any:
            return self._referred_to(description, fetch)

        if self.pickle_module is None:
            return RestrictedUnpickler(source, known, persistent_load, **self.options).load()

        class Unpickler(self.pickle_module.Unpickler):  # type: ignore[name-defined]
            def find_class(self, module: str, name: str) -> Any:
                if (found := known.get(f"{module}.{name}")) is not None:
                    return found
                return counterpart(module, name) if is_pytorchs(module) else super().find_class(module, name)

            def persistent_load(self, description: Any) -> Any:
                return persistent_load(description)

        try:
            return Unpickler(source, **self.options).load()
        except pickle.UnpicklingError as error:
            raise error if isinstance(error, CheckpointError) else damaged(str(error)) from None

    def _known_names(self) -> dict[str, Any]:
        labels = {f"{label.module}.{label.name}": label for label in DTYPE_OF}
        labels |= {name.replace("torch.", "torch.cuda."): label for name, label in labels.items()}
        return labels | REBUILDERS

    def _referred_to(self, description: Any, fetch: Fetch) -> Any:
        match description:
            case ("module", cls, *_):  # The older format keeps a class's source, only to warn if it has changed.
                return cls
            case ("storage", label, str(key), str(location), int(count)) | (
                "storage",
                label,
                str(key),
                str(location),
                int(count),
                None,
            ) if label in DTYPE_OF:
                dtype = DTYPE_OF[label]
                size = whole_numbers([count])[0] * dtype.itemsize
                if key not in self.storages:
                    self.storages[key] = self.relocated(fetch(key, size, dtype.itemsize), location)
                LABELS[self.storages[key]] = dtype
                return self.storages[key]
        raise damaged("a reference to a storage is malformed")
