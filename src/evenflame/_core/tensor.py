"""The Tensor: a typed window on a storage, and its place in the autograd graph."""

from __future__ import annotations

import ctypes
import operator
import weakref
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from evenflame._codegen.symbolic import sym_int
from evenflame._core import devices, dtypes, overrides
from evenflame._core.interpreters import Observer, Transform, recording_inside_transforms
from evenflame._core.methods import Methods
from evenflame._core.modes import bypassing, changed_modes, modes
from evenflame._core.operator_object import Operator, OperatorProperty
from evenflame._core.operators import ops
from evenflame._core.purity import impure, pure
from evenflame._core.shapes import wrap_dim
from evenflame._core.storage import Storage, VersionCounter
from evenflame._core.types import CPU, META, Size, TensorType

if TYPE_CHECKING:
    from evenflame._core.graph import AccumulateGrad, Node

Number = int | float | bool

# Reading one element through these costs a fraction of making a NumPy view.
_C_TYPES: dict[dtypes.dtype, Any] = {
    dtypes.float32: ctypes.c_float,
    dtypes.int64: ctypes.c_int64,
    dtypes.bool: ctypes.c_bool,
}
_SINGLE_PRECISION = (dtypes.float32, dtypes.complex64)
_SMALLEST_FLOAT = 5e-324


def _denormals_are_flushed() -> bool:
    """Whether another library has set this thread's CPU to read them as zero. Our kernels undo that while they run."""
    return not _SMALLEST_FLOAT


class AutogradState:
    """What autograd keeps for the few tensors that have a `grad` or hooks. `__dict__` is left to the user."""

    grad: Tensor | None = None
    accumulator: weakref.ref[AccumulateGrad] | None = None
    hooks: dict[int, Any] | None = None
    post_accumulate_hooks: dict[int, Any] | None = None
    retains_grad = False


NO_AUTOGRAD_STATE = AutogradState()


def _autograd_field(name: str) -> Any:
    return property(operator.attrgetter(f"_autograd.{name}"), lambda x, value: setattr(x._own_autograd(), name, value))


class Tensor(Methods):
    """An array of numbers that can record how it was computed."""

    __module__ = "evenflame"
    __slots__ = (
        "_storage",
        "_offset",
        "_type",
        "_counter",
        "_requires_grad",
        "_node",
        "_output_index",
        "_base",
        "_base_node",
        "_autograd",
        "__dict__",
        "__weakref__",
    )
    __array_priority__ = 1000  # So that `array + tensor` is ours to answer.

    _storage: Storage
    _offset: int
    """In bytes."""
    _type: TensorType
    _counter: VersionCounter
    _requires_grad: bool
    _node: Node | None
    _output_index: int
    _base: Tensor | None
    """The tensor that this is a view of, itself never a view."""
    _base_node: Node | None
    """The base's node when this view's own was made. If that has changed, so has this view's history."""
    _autograd: AutogradState
    """To read. Write through `_own_autograd`, since most tensors share `NO_AUTOGRAD_STATE`."""

    is_cuda = is_xpu = is_mps = is_sparse = is_sparse_csr = is_xla = is_quantized = is_nested = False

    @pure
    def __new__(cls, *arguments: Any, device: Any = None) -> Self:
        """`Tensor(2, 3)` is uninitialised, and `Tensor([2, 3])` holds those values."""
        return cls._make_subclass(cls, ops.empty(0, device=device).new(*arguments))

    @staticmethod
    def _make_subclass(cls: Any, data: Tensor, require_grad: bool = False) -> Any:
        with overrides.DisableTorchFunction():
            made = data.detach()._with_class(cls)
            made.requires_grad = require_grad
        return made

    @staticmethod
    def _make_wrapper_subclass(cls: Any, *arguments: Any, **keywords: Any) -> NoReturn:
        overrides.refuse_torch_dispatch(cls)
        raise NotImplementedError(f"{cls.__qualname__}: a tensor without storage needs __torch_dispatch__.")

    def _with_class(self, cls: type[Tensor]) -> Any:
        """This tensor, which nothing else refers to yet, as an instance of `cls`."""
        overrides.refuse_torch_dispatch(cls)
        try:
            self.__class__ = cls
        except TypeError:
            # A class with `__slots__` of its own has larger instances.
            if not issubclass(cls, Tensor):
                raise
            larger = _new_object(cls)
            for name in Tensor.__slots__:
                if not name.startswith("__"):
                    setattr(larger, name, getattr(self, name))
            vars(larger).update(vars(self))
            return larger
        return self

    def as_subclass(self, cls: type[Tensor]) -> Any:
        """Return a view of class `cls`, which gradients flow through."""
        if not (isinstance(cls, type) and issubclass(cls, Tensor)):
            raise TypeError(f"as_subclass: expected a subclass of Tensor, but got {cls!r}.")
        with overrides.DisableTorchFunction():
            return self.view(self.shape)._with_class(cls)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Take an operator's call that has an argument of this subclass. By default, its results are of it too."""
        if not all(issubclass(cls, kind) for kind in types):
            return NotImplemented
        result = overrides.disabled_torch_function(func, types, args, kwargs)
        return result if func in UNWRAPPED_GETTERS else overrides.as_class(result, cls)

    @property
    def shape(self) -> Size:
        return self._type.shape

    @property
    def ndim(self) -> int:
        return self._type.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        return self._type.dtype

    @property
    def device(self) -> devices.device:
        return self._type.place.device

    @property
    def layout(self) -> devices.layout:
        return self._type.place.layout

    @property
    def is_mkldnn(self) -> bool:
        return self.layout is devices._mkldnn

    @property
    def is_meta(self) -> bool:
        return self.device is devices.META_DEVICE

    @property
    def is_cpu(self) -> bool:
        return not self.is_meta

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._type.numel * self.itemsize

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim - 1, -1, -1))

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1) if self.ndim else self.view(())

    @property
    def H(self) -> Tensor:
        return self.T.conj()

    @property
    def mH(self) -> Tensor:
        return self.mT.conj()

    @property
    def real(self) -> Tensor:
        return ops.real(self)

    @real.setter
    def real(self, value: Tensor | float) -> None:
        self.real.copy_(value)

    @property
    def imag(self) -> Tensor:
        return ops.imag(self)

    @imag.setter
    def imag(self, value: Tensor | float) -> None:
        self.imag.copy_(value)

    def size(self, dim: int | None = None) -> Any:
        return self._type.shape if dim is None else self._type.shape[self._existing_dim("size", dim)]

    def stride(self, dim: int | None = None) -> Any:
        return self._type.strides if dim is None else self._type.strides[self._existing_dim("stride", dim)]

    def _existing_dim(self, name: str, dim: int) -> int:
        if type(dim) is int and 0 <= dim < self._type.ndim:
            return dim
        if not self.ndim:
            raise IndexError(f"{name}: dimension {dim} was asked of a tensor with no dimensions.")
        return wrap_dim(name, dim, self.ndim)

    @impure
    def storage_offset(self) -> int:
        return self._offset // self.itemsize

    def data_ptr(self) -> int:
        if self._type.place is META:
            return 0
        self._expose()
        self._storage.escape_address()
        return self._storage.address + self._offset

    @property
    @impure
    def _version(self) -> int:
        return self._counter.version

    @property
    def data(self) -> Tensor:
        """The same memory, outside autograd: writes to it are not noticed by saved tensors."""
        alias = self.detach()
        alias._counter = VersionCounter()
        return alias

    @data.setter
    def data(self, new: Tensor) -> None:
        if not isinstance(new, Tensor):
            raise TypeError(f"data must be a tensor, but got {type(new).__name__}.")
        if self._requires_grad and not new.dtype._has_gradient:
            raise RuntimeError(f"a tensor that requires grad must stay floating-point, but got {new.dtype}.")
        self._become(new)

    def _become(self, other: Tensor) -> None:
        if other._type.place.priority > META.priority:
            raise RuntimeError(f"a plain tensor cannot take the data of a {type(other).__name__}.")
        if type(other._storage) is not Storage:
            other._storage.check_is_whole()
        self._rebind(other._storage, other._offset, other._type)

    def _rebind(self, storage: Storage, offset: int, type: TensorType) -> None:
        """Become another window, keeping this object's identity and history."""
        if storage is not self._storage:
            self._base = None
            if self._counter is self._storage:
                # Sharing the old storage's counter would keep its memory alive.
                self._counter = VersionCounter()
                self._counter.version = self._storage.version
        self._storage, self._offset, self._type = storage, offset, type

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad or (self._base is not None and self._base._node is not None)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted == self.requires_grad:
            return
        if not self.is_leaf:
            raise RuntimeError("requires_grad can be changed only on a leaf. Use detach() to leave the graph.")
        if wanted and not self.dtype._has_gradient:
            raise RuntimeError(f"only floating-point tensors can require grad, but this one is {self.dtype}.")
        self._requires_grad, self._base = bool(wanted), None
        self._own_autograd()  # Now, so that a compiled function's first call does not change the tensor.

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def grad_fn(self) -> Node | None:
        base = self._base
        if base is not None and base._node is not self._base_node:
            # The base's history may be that of a slice under `vmap`, whose `grad` has already returned.
            with changed_modes(grad=True), recording_inside_transforms(modes.stack):
                replayed = base._window(self._type, self._offset)
            if replayed._node is not None:
                self._move_retained_grad(replayed._node, 0)
            self._node, self._output_index, self._base_node = replayed._node, 0, base._node
            self._requires_grad = replayed._requires_grad
        return self._node

    @property
    def output_nr(self) -> int:
        """Which of the outputs of `grad_fn` this tensor is."""
        return 0 if self.grad_fn is None else self._output_index

    def _is_view(self) -> bool:
        return self._base is not None

    def _move_retained_grad(self, node: Node, index: int) -> None:
        """`retain_grad` is for the latest values, whose gradient is about to become that of this output."""
        if self._autograd.retains_grad and self._node is not None:
            self._node.own_hooks().retained.pop(self._output_index, None)
            node.own_hooks().retained[index] = weakref.ref(self)

    def _window(self, type: TensorType, offset: int) -> Tensor:
        """A view of the storage from byte `offset`, with this tensor's history. Either may be the complex one."""
        if type.dtype.is_complex and not self.dtype.is_complex:
            return ops.view_as_complex(self._window(type.as_real(), offset))
        source = self if type.dtype is self.dtype else ops.view_as_real(self)
        return source.as_strided(type.shape, type.strides, offset // type.dtype.itemsize)

    @property
    def grad(self) -> Tensor | None:
        return self._autograd.grad

    @grad.setter
    def grad(self, new: Tensor | None) -> None:
        if new is not None and not isinstance(new, Tensor):
            raise TypeError(f"grad must be a tensor or None, but got {type(new).__name__}.")
        if new is not None and (new.shape != self.shape or new.dtype is not self.dtype):
            raise RuntimeError(f"grad must be {self._type}, as its tensor is, but got {new._type}.")
        self._own_autograd().grad = new

    @grad.deleter
    def grad(self) -> None:
        self._own_autograd().grad = None

    def _own_autograd(self) -> AutogradState:
        if self._autograd is NO_AUTOGRAD_STATE:
            self._autograd = AutogradState()
        return self._autograd

    @property
    def retains_grad(self) -> bool:
        return self._autograd.retains_grad

    # PyTorch's private names for the same state, which libraries use.
    _grad = _autograd_field("grad")
    _backward_hooks = _autograd_field("hooks")
    _post_accumulate_grad_hooks = _autograd_field("post_accumulate_hooks")

    def _may_be_saved(self, others: Iterable[Any]) -> bool:
        if not (modes.grad or modes.stack.transforms):
            return False
        return any(isinstance(x, Tensor) and x._may_be_differentiated() for x in (self, *others))

    def _may_be_differentiated(self) -> bool:
        """Whether what is computed from this may need a derivative, in either mode and at any level of transform."""
        if modes.grad and self.requires_grad:
            return True
        return any(transform.differentiates(self) for transform in modes.stack.transforms)

    def _without_history(self) -> Tensor:
        with bypassing(Observer, Transform):
            return self.detach()

    def _for_each_slice(self, made: Tensor) -> Tensor:
        """What a factory `made` after this tensor's model. Under `vmap` that must be mapped as this is."""
        return made

    def _expose(self) -> None:
        if (place := self._type.place) is not CPU:
            raise RuntimeError(f"cannot read the values of a tensor on {self.device}: {place.why_unreadable}.")
        for interpreter in modes.stack.interpreters:
            interpreter.read(self)

    def _array(self) -> np.ndarray:
        """The values as NumPy sees them, for our own reading. Nothing may write to it or hand it out."""
        self._expose()
        type = self._type
        strides = [stride * type.dtype.itemsize for stride in type.strides]
        offset = self._offset if type.numel else 0
        return np.ndarray(type.shape, type.dtype._numpy, self._storage.as_bytes(), offset, strides)

    def tolist(self) -> Any:
        """Return the values as nested lists of Python numbers."""
        if (tracer := modes.stack.tracer) is not None and tracer.has_symbols_for(self):
            return [x.tolist() for x in self] if self.ndim else self.item()
        return self._readable().tolist()

    def _readable(self) -> np.ndarray:
        """The values in a type that NumPy turns into Python numbers exactly."""
        dtype = self._type.dtype
        if dtype is dtypes.bfloat16 or (dtype in _SINGLE_PRECISION and _denormals_are_flushed()):
            return self.detach().to(dtypes.complex128 if dtype.is_complex else dtypes.float64)._array()
        return self._array()

    def item(self) -> Any:
        """Return the only element as a Python number.

        Example:
            >>> ef.tensor([2.5]).item()
            2.5
        """
        if self._type.numel != 1:
            raise RuntimeError(f"item: a tensor with {self._type.numel} elements cannot be converted to a number.")
        if (tracer := modes.stack.tracer) is not None and tracer.has_symbols_for(self):
            return tracer.symbol_for(self)
        if (as_c := _C_TYPES.get(self._type.dtype)) is None:
            return self._readable().item()
        self._expose()
        value = as_c.from_address(self._storage.address + self._offset).value
        return self._readable().item() if not value and _denormals_are_flushed() else value

    def __bool__(self) -> bool:
        if self._type.numel != 1:
            raise RuntimeError(f"the truth of a tensor with {self._type.numel} elements is ambiguous. Use any or all.")
        if (tracer := modes.stack.tracer) is not None and tracer.has_symbols_for(self):
            tracer.read(self)  # A graph holds both sides of a branch only if it is written with `cond`.
            return bool(self._readable().item())
        if self.item():
            return True
        return self._type.dtype._has_gradient and _denormals_are_flushed() and self.detach().bool().item()

    def _tracer_of_values(self) -> Any:
        """The tracer for which this tensor's values are symbols, since they are not known until a graph runs."""
        tracer = modes.stack.tracer
        return tracer if tracer is not None and tracer.has_symbols_for(self) else None

    def __int__(self) -> int:
        return int(self._only_element())

    def __float__(self) -> float:
        return float(self._only_element())

    def __complex__(self) -> complex:
        return complex(self._only_element())

    def _only_element(self) -> Any:
        if self._type.numel != 1:
            raise ValueError(f"only a tensor of one element converts to a number, but got shape {list(self.shape)}.")
        return self.item()

    def __index__(self) -> int:
        return operator.index(self._index())

    def _index(self) -> Any:
        if self._type.numel != 1 or self.dtype._has_gradient:
            raise TypeError(f"only an integer tensor of one element can be an index, but got {self._type}.")
        return sym_int(self.item())

    def __len__(self) -> int:
        for length in self._type.shape:  # Indexing a `Size` would take another Python call.
            return length
        raise TypeError("len() of a 0-d tensor")

    def __iter__(self) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d tensor")
        return iter(self.unbind())

    __hash__ = object.__hash__


# The most read properties skip a Python frame, which pays for their check of the modes.
_NATIVE_GETTERS = {name: operator.attrgetter(f"_type.{name}") for name in ("shape", "ndim", "dtype")}
_NATIVE_GETTERS["grad"] = operator.attrgetter("_autograd.grad")
_NOT_OPERATORS = ("as_subclass", "__iter__")


def _make_members_operators() -> None:
    """Let modes and subclasses see the public methods and properties that are written in the class itself."""
    for name, member in list(vars(Tensor).items()):
        if name in _NOT_OPERATORS or (name.startswith("_") and not name.endswith("__")):
            continue
        if isinstance(member, property):
            setattr(Tensor, name, OperatorProperty(name, member, _NATIVE_GETTERS.get(name)))
        elif isinstance(member, FunctionType) and member.__name__ == name:
            public = Operator(member)
            public.path, public.is_optional = f"evenflame:Tensor.{name}", True
            setattr(Tensor, name, public)


_make_members_operators()
UNWRAPPED_GETTERS = (vars(Tensor)["grad"].__get__,)
"""These return a tensor that the caller must get itself, and not a view of it in the subclass."""

_new_object = object.__new__


def make_tensor(storage: Storage, offset: int, type: TensorType) -> Tensor:
    """The caller vouches that `type` at `offset` lies inside the storage."""
    tensor = _new_object(Tensor)
    tensor._storage = tensor._counter = storage
    tensor._offset, tensor._type, tensor._requires_grad = offset, type, False
    tensor._node = tensor._base = tensor._base_node = None
    tensor._output_index = 0
    tensor._autograd = NO_AUTOGRAD_STATE
    return tensor


def uninitialised(type: TensorType) -> Tensor:
    return make_tensor(Storage(type.extent, (None, 0) if type.place is META else None), 0, type)
