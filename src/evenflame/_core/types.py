"""All that is known of a tensor but its values. Plans are made from these, and looked up by them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from evenflame._codegen.buffers import Buffer, Region, contiguous_strides, is_contiguous
from evenflame._codegen.forking import cached_property
from evenflame._codegen.symbolic import Symbol, SymInt, all_known_equal, as_index, known_equal, sym_min
from evenflame._codegen.vectorcall import NativeCallable, with_vectorcall
from evenflame._codegen.weak import WeakValues
from evenflame._core import devices, dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.purity import pure

if TYPE_CHECKING:
    from evenflame._core.execution import Runner
    from evenflame._core.primitive import Primitive

_MOST_BYTES = 1 << 62
_ONLY_INT = frozenset([int])
_tuple_item: Any = tuple.__getitem__


@pure
class Size(tuple[int, ...]):
    """A tensor's shape."""

    __module__ = "evenflame"
    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        return Size(_tuple_item(self, index)) if type(index) is slice else _tuple_item(self, index)

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class Place:
    """Where values are. A higher layer adds a kind of tensor by subclassing this and planning its own calls."""

    layout = devices.strided
    is_sparse = False
    why_unreadable = "it has none"
    delegate: Place | None = None
    """Another place, which is offered this one's calls first. `backends.mkldnn.enabled` sets the CPU's."""

    def __init__(self, device: devices.device, priority: int) -> None:
        self.device = device
        self.priority = priority
        """A call is planned by the highest place among its operands."""

    def runner(self, primitive: Primitive, operands: Sequence[Any], targets: Sequence[Any] | None) -> Runner:
        raise NotImplementedError

    def offer(self, primitive: Primitive, operands: Sequence[Any], inferred: Any) -> Runner | None:
        """As a delegate: a runner for a call on another place's tensors, if this place has a better one."""
        return None

    def on(self, device: devices.device) -> Place:
        """The place of this kind on another device."""
        return place_of(device)

    def to_dense(self, x: Any) -> Any:
        """A tensor of this place in the strided layout."""
        return x

    def deliver(self, grad: Any, place: Place, leaf: Any) -> Any:
        """Move a gradient to the place of its tensor, which may be a `leaf`. Asked of the higher of the two places."""
        return grad


CPU, META = Place(devices.CPU_DEVICE, 0), Place(devices.META_DEVICE, 1)


def place_of(device: str | int | devices.device | None) -> Place:
    return META if devices.usable_device(device) is devices.META_DEVICE else CPU


class TensorType:
    """Made by `tensor_type`, which returns one object for equal arguments, so that `is` compares them."""

    is_symbolic = False

    def __init__(self, dtype: DType, shape: Size, strides: tuple[int, ...], place: Place, is_number: bool) -> None:
        self.dtype, self.shape, self.strides, self.place = dtype, shape, strides, place
        self.is_number = is_number
        """A Python number, which has the least say in type promotion."""
        self.ndim, self.numel = len(shape), math.prod(shape)
        self.extent = self._extent()
        """The bytes from the first element to the end of the last."""

    def _extent(self) -> int:
        last = sum(map(operator.mul, self.shape, self.strides)) - sum(self.strides)
        return (last + 1) * self.dtype.itemsize if self.numel else 0

    @cached_property
    def is_contiguous(self) -> bool:
        is_usual = not self.is_symbolic and self.strides == contiguous_strides(self.shape)
        return is_usual or is_contiguous(self.shape, self.strides)

    @cached_property
    def dim_order(self) -> tuple[int, ...]:
        """The dimensions from outermost in memory to innermost."""
        return tuple(sorted(range(self.ndim), key=lambda dim: (-self.strides[dim], self.shape[dim] == 1)))

    @cached_property
    def is_dense(self) -> bool:
        """Whether the elements fill their extent once each, in whatever order."""
        order = self.dim_order
        return is_contiguous([self.shape[dim] for dim in order], [self.strides[dim] for dim in order])

    @cached_property
    def repeats_elements(self) -> bool:
        return any(size > 1 and stride == 0 for size, stride in zip(self.shape, self.strides, strict=True))

    @cached_property
    def is_channels_last(self) -> bool:
        """Whether results should keep channels innermost, as this does."""
        if self.ndim not in (4, 5) or self.is_contiguous or not self.strides[1]:  # Expanded channels are nowhere.
            return False
        return self.dim_order == channels_last_order(self.ndim)

    def new(self, shape: Iterable[int] | None = None, dtype: DType | None = None) -> TensorType:
        """The type of a fresh contiguous result."""
        return tensor_type(dtype or self.dtype, self.shape if shape is None else shape, place=self.place)

    def with_size(self, dim: int, size: int) -> TensorType:
        return self.new((*self.shape[:dim], size, *self.shape[dim + 1 :]))

    def strided(self, shape: Iterable[int], strides: Iterable[int]) -> TensorType:
        return tensor_type(self.dtype, shape, strides, self.place)

    def in_order(self, order: Sequence[int]) -> TensorType:
        """The dense type that lays its dimensions out in `order`, outermost first."""
        strides = dict(zip(order, contiguous_strides([self.shape[dim] for dim in order]), strict=True))
        return self.strided(self.shape, (strides[dim] for dim in range(self.ndim)))

    def in_format(self, format: devices.memory_format) -> TensorType:
        if format is devices.contiguous_format:
            return self.new()
        if format is devices.preserve_format:
            return self if self.is_dense else self.new() if self.repeats_elements else self.in_order(self.dim_order)
        if format not in (devices.channels_last, devices.channels_last_3d):
            raise TypeError(f"memory_format must be one such as contiguous_format, but got {format!r}.")
        rank = 4 if format is devices.channels_last else 5
        if self.ndim != rank:
            raise RuntimeError(f"{format} needs a tensor of {rank} dimensions, but got shape {list(self.shape)}.")
        return self.in_order(channels_last_order(rank))

    def changed(self, dtype: DType | None = None, place: Place | None = None) -> TensorType:
        return tensor_type(dtype or self.dtype, self.shape, self.strides, place or self.place)

    def as_real(self) -> TensorType:
        """A complex type's memory as real numbers, with the two parts along a new last dimension."""
        return tensor_type(self.dtype.to_real(), (*self.shape, 2), (*(2 * x for x in self.strides), 1), self.place)

    def buffer(self, region: Region, offset: int = 0) -> Buffer:
        return Buffer(region, self.dtype._scalar, tuple(self.shape), self.strides, offset)

    def __repr__(self) -> str:
        return f"{self.dtype._name}{list(self.shape)}"


class SymbolicType(TensorType):
    """A type with a symbol among its sizes or strides.

    A size of 1 makes more layouts coincide, but layouts change no value. So these rules do not branch on that.
    """

    is_symbolic = True

    @property
    def tape(self) -> Any:
        return next(x.tape for x in (*self.shape, *self.strides) if isinstance(x, Symbol))

    def _extent(self) -> int:
        if self.is_contiguous:
            return self.numel * self.dtype.itemsize
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        extent: int = (last + 1) * self.dtype.itemsize * sym_min(self.numel, 1)
        return extent

    @cached_property
    def dim_order(self) -> tuple[int, ...]:
        if not (tape := self.tape).ignores_ones or not tape.is_open:
            return super().dim_order
        longest = [tape.bounds(stride)[1] for stride in self.strides]
        return tuple(sorted(range(self.ndim), key=lambda dim: (-longest[dim], known_equal(self.shape[dim], 1))))

    @cached_property
    def repeats_elements(self) -> bool:
        pairs = zip(self.shape, self.strides, strict=True)
        return any(known_equal(stride, 0) and not known_equal(size * size, size) for size, stride in pairs)


known_types: WeakValues[tuple[Any, ...], TensorType] = WeakValues()


def tensor_type(
    dtype: DType, shape: Iterable[int], strides: Iterable[int] | None = None, place: Place = CPU
) -> TensorType:
    return _recent_type(dtype, tuple(shape), None if strides is None else tuple(strides), place)


def _make_type(dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...] | None, place: Place) -> TensorType:
    # 2.0 equals 2, so a type that held a float would be handed to everyone who asks for the integer.
    if not _ONLY_INT.issuperset(map(type, shape + strides if strides else shape)):
        shape, strides = tuple(map(as_index, shape)), strides and tuple(map(as_index, strides))
        if SymInt in map(type, (*shape, *(strides or ()))):
            return _symbolic_type(dtype, Size(shape), contiguous_strides(shape) if strides is None else strides, place)
    key = dtype, Size(shape), contiguous_strides(shape) if strides is None else strides, place
    if (known := known_types.get(key)) is not None:
        return known
    if len(key[2]) != len(shape):
        raise ValueError(f"shape {list(shape)} and strides {list(key[2])} must be equally long.")
    if shape and min(shape) < 0:
        _check_signs(key[1])
    if math.prod(filter(None, shape)) * dtype.itemsize > _MOST_BYTES:
        raise RuntimeError(f"a tensor of shape {list(shape)} is too large to address.")
    made = TensorType(*key, False)
    if strides is None:
        made.is_contiguous = True
    return known_types.setdefault(key, made)


@with_vectorcall
class _TypeMaker(NativeCallable):
    """`_make_type`, until `type_entry` takes over the usual calls."""

    __slots__ = ()
    __call__ = staticmethod(_make_type)


make_type: Any = _TypeMaker()
_recent_type: Callable[..., TensorType] = functools.lru_cache(maxsize=4096)(make_type)


def _symbolic_type(dtype: DType, shape: Size, strides: tuple[int, ...], place: Place) -> TensorType:
    key = dtype, tuple(getattr(x, "key", x) for x in (*shape, *strides)), place
    if (known := known_types.get(key)) is not None:
        return known
    _check_signs(shape)
    return known_types.setdefault(key, SymbolicType(dtype, shape, strides, place, is_number=False))


def _check_signs(shape: Size) -> None:
    if any(size < 0 for size in shape):
        raise RuntimeError(f"a tensor cannot have a negative size, but got shape {list(shape)}.")


NUMBER_TYPES = {kind: TensorType(dtype, Size(), (), CPU, True) for kind, dtype in dtypes.OF_PYTHON_TYPE.items()}


def channels_last_order(ndim: int) -> tuple[int, ...]:
    return (0, *range(2, ndim), 1)


def laid_out_like(result: TensorType, operands: Sequence[TensorType]) -> TensorType:
    """Follow the first operand that is not broadcast."""
    for x in operands:
        if all_known_equal(x.shape, result.shape) and not x.repeats_elements:
            return result if x.is_contiguous else result.in_order(x.dim_order)
    return result


def common_dtype(*operands: TensorType) -> DType:
    """PyTorch's promotion: 0-d tensors, and after them numbers, count only if of a higher category."""
    ranks: dict[int, DType] = {}
    for x in operands:
        rank = 2 if x.is_number else 0 if x.ndim else 1
        dtype = dtypes.default_of_kind(x.dtype) if x.is_number else x.dtype
        ranks[rank] = dtypes.promote_types(ranks.get(rank, dtype), dtype)
    ranked = [ranks[rank] for rank in sorted(ranks)]
    highest = max(ranked, key=lambda dtype: dtype._category)
    # A complex number makes the result complex, but a float that outranks it still sets the precision.
    return next(x for x in ranked if x._has_gradient).to_complex() if highest.is_complex else highest
