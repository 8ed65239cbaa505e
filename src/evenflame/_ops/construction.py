"""New tensors from Python's and NumPy's data, and the older constructors that take either."""

from __future__ import annotations

import array as python_array
import ctypes
import functools
import itertools
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from evenflame._codegen.symbolic import is_symbolic
from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.native import native
from evenflame._core.operators import function, method, operator, ops
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import META, Size, tensor_type
from evenflame._ops.conversion import SHORT_NAMES, check_fits
from evenflame._ops.factories import Full, Options, finished, new_type
from evenflame._ops.interop import can_share, from_numpy

_DEEPEST_NESTING = 64
_LISTS, _REAL_NUMBERS = {list, tuple}, {int, float}
_DEEPEST_FLATTENED, _MOST_FLATTENED = 5, 1 << 24  # A list that holds itself twice doubles at every level.
_MOST_COPIED_TWICE = 1 << 14  # Bytes: a second copy of these costs less than a NumPy view does.


def copied_from(array: np.ndarray) -> Tensor:
    """A tensor in memory of its own, with the array's values and type."""
    tensor = uninitialised(tensor_type(dtypes.from_numpy_dtype(array.dtype), array.shape))
    if array.nbytes <= _MOST_COPIED_TWICE and array.dtype.isnative:
        ctypes.memmove(tensor._storage.address, array.tobytes(), array.nbytes)
    else:
        np.ndarray(array.shape, tensor.dtype._numpy, tensor._storage.as_bytes())[...] = array
    return tensor


def _plain_data(data: Any, kinds: set[DType], depth: int = 0) -> Any:
    """Nested lists that NumPy can read. Adds each dtype that they call for to `kinds`."""
    if isinstance(data, Tensor):
        kinds.add(data.dtype)
        return data.item() if data.numel() == 1 and depth and data.ndim <= 1 else data.tolist()
    if isinstance(data, (np.ndarray, np.generic)):
        kinds.add(dtypes.from_numpy_dtype(data.dtype))
        return data
    if isinstance(data, (int, float, complex)):
        kinds.add(_python_dtype(data.__class__))
        return data
    if isinstance(data, (str, bytes, dict)) or not hasattr(data, "__getitem__"):
        raise TypeError(f"tensor: expected numbers or nested sequences of them, but found {type(data).__name__}.")
    if depth == _DEEPEST_NESTING:
        raise ValueError(f"tensor: the data is nested more than {_DEEPEST_NESTING} deep.")
    if (item_types := set(map(type, data))) <= dtypes.OF_PYTHON_TYPE.keys():
        kinds.update(map(_python_dtype, item_types))
        return data if isinstance(data, (list, tuple)) else list(data)
    return [_plain_data(item, kinds, depth + 1) for item in data]


def _python_dtype(kind: type) -> DType:
    return dtypes.default_of_kind(
        next(dtype for base, dtype in dtypes.OF_PYTHON_TYPE.items() if issubclass(kind, base))
    )


def _stacked(plain: Any, dtype: DType) -> Tensor:
    """Numbers among which are symbols, so that a graph must put them together on each run."""
    if isinstance(plain, (list, tuple)):
        return ops.stack([_stacked(item, dtype) for item in plain])
    return ops.tensor(plain, dtype=dtype) if isinstance(plain, np.ndarray) else ops.full((), plain, dtype=dtype)


def _holds_symbols(plain: Any) -> bool:
    return any(map(_holds_symbols, plain)) if isinstance(plain, (list, tuple)) else is_symbolic(plain)


def _from_plain_lists(data: Any, wanted: DType | None) -> Tensor | None:
    """The usual case, a level at a time: Python's floats and ints, in lists that are equally long. Otherwise None."""
    shape: list[int] = []
    items = [data]
    while (kinds := set(map(type, items))) and kinds <= _LISTS and len(shape) < _DEEPEST_FLATTENED:
        length, *others = set(map(len, items))
        if others or len(items) * length > _MOST_FLATTENED:
            return None
        shape.append(length)
        items = items[0] if len(items) == 1 else list(itertools.chain.from_iterable(items))
    if not kinds or not kinds <= _REAL_NUMBERS:
        return None
    dtype = wanted or (dtypes.get_default_dtype() if float in kinds else dtypes.int64)
    if not dtype.is_floating_point and (dtype is not dtypes.int64 or float in kinds):
        return None
    try:
        numbers = python_array.array("d" if dtype.is_floating_point else "q", items)
    except OverflowError:
        return None
    wide_type = tensor_type(dtypes.float64 if dtype.is_floating_point else dtype, shape)
    wide = native.new_tensor(wide_type, wide_type.extent)
    ctypes.memmove(wide._storage.address, numbers.buffer_info()[0], wide._type.extent)
    return wide.to(dtype)


def _from_sequences(data: Any, wanted: DType | None) -> Tensor:
    if (usual := _from_plain_lists(data, wanted)) is not None:
        return usual
    kinds: set[DType] = set()
    plain = _plain_data(data, kinds)
    found = functools.reduce(dtypes.promote_types, kinds) if kinds else dtypes.get_default_dtype()
    dtype = wanted or found
    if modes.stack.tracer is not None and _holds_symbols(plain):
        return _stacked(plain, dtype)
    # Python's numbers are read at full width, and our own kernel narrows them.
    widest = dtypes.float64 if found.is_floating_point or dtype.is_floating_point else dtypes.int64
    widest = dtypes.complex128 if found.is_complex or dtype.is_complex else widest
    try:
        values = np.array(plain, (dtypes.uint64 if dtype is dtypes.uint64 else widest)._numpy)
    except ValueError as error:
        raise ValueError(f"tensor: sequences at one depth must have one length. {error}") from None
    except OverflowError:
        raise RuntimeError("tensor: a number does not fit in 64 bits.") from None
    if values.size and not dtype._has_gradient and dtype is not widest:
        for extreme in (values.min(), values.max()):
            check_fits("tensor", extreme.item(), dtype)
    return copied_from(values).to(dtype)


@function
def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """Return a new tensor with a copy of `data`: a number, nested sequences, an array or a tensor.

    Args:
        data: its Python floats become the default dtype, and its ints int64.
        options: `dtype`, `device` and `requires_grad`.

    Example:
        >>> ef.tensor([[1, 2], [3, 4]])
        tensor([[1, 2],
                [3, 4]])
        >>> ef.tensor([1, 2], dtype=ef.float64, requires_grad=True)
        tensor([1., 2.], dtype=torch.float64, requires_grad=True)
    """
    if type(data) is float and not options and modes.stack is EMPTY:
        return Full(new_type((), options))(data)
    dtype = None if options.get("dtype") is None else dtypes.as_dtype(options["dtype"])
    device = new_type((), options).place.device
    if isinstance(data, Tensor):
        return finished(data.detach().to(options.get("device"), dtype, copy=True), options)
    result = (
        copied_from(np.asarray(data)) if isinstance(data, (np.ndarray, np.generic)) else _from_sequences(data, dtype)
    )
    return finished(result.to(device, dtype) if device is META.device else result.to(dtype or result.dtype), options)


@function
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """Return `data` as a tensor, sharing its memory and history where that is possible.

    Args:
        data: a tensor, a NumPy array, nested sequences or a number.
        dtype: if it differs from that of `data`, the result is a copy.

    Example:
        >>> x = ef.ones(2)
        >>> ef.as_tensor(x) is x, ef.as_tensor([1, 2])
        (True, tensor([1, 2]))
    """
    if isinstance(data, np.ndarray) and can_share(data):
        data = from_numpy(data)
    return data.to(device, dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


@function
def asarray(
    obj: Any, *, dtype: Any = None, device: Any = None, copy: bool | None = None, requires_grad: bool | None = None
) -> Tensor:
    """As `as_tensor`, and it also reads buffers and storages as raw bytes. `copy` demands or forbids a copy."""
    if hasattr(obj, "_as_tensor"):
        obj = obj._as_tensor().view(dtypes.as_dtype(dtype))
    elif isinstance(obj, (bytes, bytearray, memoryview)):
        obj = ops.frombuffer(obj, dtype=dtypes.as_dtype(dtype))
    elif isinstance(obj, np.ndarray) and can_share(obj):
        obj = from_numpy(obj)
    elif type(obj).__name__ == "PyCapsule":
        obj = ops.from_dlpack(obj)
    result = as_tensor(obj, dtype, device)
    if copy is False and result is not obj:
        raise ValueError("asarray: copy=False, but this data cannot be shared as that dtype and device.")
    result = result.clone() if copy and result is obj else result
    return result if requires_grad is None else result.requires_grad_(requires_grad)


@operator(function=False)
def new_tensor(self: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    """Return `tensor(data)` with this tensor's dtype and device."""
    own: Options = {"dtype": options.get("dtype") or self.dtype, "device": options.get("device") or self.device}
    return tensor(data, **(options | own))


@method
def new(self: Tensor, *args: Any, size: Sequence[int] | None = None, device: Any = None) -> Tensor:
    """Return a tensor of this dtype: uninitialised if given sizes, or else holding the given data or storage."""
    if device is not None:
        return new(self.new_empty(0, device=device), *args, size=size)
    if size is not None:
        return self.new_empty(*args, size=size)
    if len(args) == 1 and ops.is_storage(args[0]):
        return self.new_empty(0).set_(args[0])
    if len(args) != 1 or isinstance(args[0], (int, np.integer, Size)):
        return self.new_empty(*args or (0,))
    if not isinstance(source := args[0], Tensor):
        return new_tensor(self, source)
    return source.to(self.dtype).view(source.shape)


class _TypedTensor(type):
    """`FloatTensor` and its kin: constructors that also answer `isinstance` by dtype."""

    dtype: DType

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return new(ops.empty(0, dtype=cls.dtype, device=device), *args)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


_TYPED_NAMES = {dtype: f"{name}Tensor" for name, dtype in SHORT_NAMES.items()}
for _dtype, _name in _TYPED_NAMES.items():
    setattr(ops, _name, _TypedTensor(_name, (), {"dtype": _dtype, "__module__": "evenflame"}))


@operator(function=False, name="type")
def _type_method(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Return this tensor as `dtype`, or with no argument the name of its type."""
    if dtype is None:
        return f"torch.{_TYPED_NAMES.get(self.dtype, self.dtype._name)}"
    if dtype is Tensor or (isinstance(dtype, str) and dtype == "torch.Tensor"):
        return self.to(dtypes.get_default_dtype())
    if isinstance(dtype, str) and not (dtype := getattr(ops, dtype.removeprefix("torch."), None)):
        raise ValueError("type: expected a name such as 'torch.FloatTensor'.")
    return self.to(dtype.dtype if isinstance(dtype, _TypedTensor) else dtype)
