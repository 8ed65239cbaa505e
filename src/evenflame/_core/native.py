"""The few loops that every call goes through, as generated builtins. In Python they cost more than a small kernel.

Each is reached as `native.name`, and made when one is first called, so that importing runs no LLVM.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import EllipsisType, NoneType, SimpleNamespace
from typing import Any, TypeVar

from evenflame._codegen import heap
from evenflame._codegen.buffers import ALIGNMENT
from evenflame._codegen.control import Variable, branches, loop, return_, when
from evenflame._codegen.cpython import Object, make_builtins, return_known, return_object
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.scalars import F64, I32, I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.values import Value, select
from evenflame._codegen.vectorcall import NativeCallable, with_vectorcall
from evenflame._core import devices, dtypes
from evenflame._core.purity import pure
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import TensorType

_NUMBERS = (float, int, NoneType, bool, complex)
_KEYED_BY_ADDRESS = (TensorType, NoneType, bool, str, dtypes.dtype, devices.memory_format, EllipsisType)
MOST_KEYED = 64
_MOST_REMEMBERED = 2048

_Reading = TypeVar("_Reading")


def is_among(kind: Object, kinds: tuple[type, ...]) -> Value:
    return functools.reduce(Value.__or__, map(kind.is_, kinds))


def _signature(primitive: Object, operands: Object) -> None:
    """The primitive, then each tensor's `_type` and each other operand's class. None if one is no plain number."""
    key = Object.made_by("PyTuple_New", operands.length + 1)
    key[0] = primitive.owned()
    for position, x in operands.enumerated():
        for is_tensor in branches(x.is_instance(Tensor)):
            if not is_tensor:
                with when(~is_among(x.type, _NUMBERS)):
                    key.release()
                    return_known(None)
            key[position + 1] = (x.slot(Tensor, "_type") if is_tensor else x.type).owned()
    return_object(key)


def _any_requires_grad(operands: Object) -> None:
    for _, x in operands.enumerated():
        with when(x.is_instance(Tensor)):
            with when(x.slot(Tensor, "_requires_grad").is_(True)):
                return_known(True)
            base = x.slot(Tensor, "_base")
            with when(~base.is_(None)), when(~base.slot(Tensor, "_node").is_(None)):
                return_known(True)
    return_known(False)


def _are_alike_and_apart(tensors: Object) -> None:
    """Whether a tuple of tensors has one type, and each a writable storage that nothing else here or outside shares."""
    for position, x in tensors.enumerated():
        with when(~x.is_instance(Tensor)):
            return_known(False)
        storage = x.slot(Tensor, "_storage")
        with when(x.slot(Tensor, "_type").address != tensors[0].slot(Tensor, "_type").address):
            return_known(False)
        with when(storage.slot(Storage, "escaped").is_(True) | storage.slot(Storage, "read_only").is_(True)):
            return_known(False)
        for earlier in loop(position):
            with when(tensors[earlier].slot(Tensor, "_storage").address == storage.address):
                return_known(False)
    return_known(True)


def _words(operands: Object) -> None:
    """What a program is given for a tuple of operands: a tensor's address, 0 for None, and a number itself."""
    words = Object.made_by("PyTuple_New", operands.length)
    for position, x in operands.enumerated():
        for is_tensor in branches(x.is_instance(Tensor)):
            words[position] = _address(x) if is_tensor else _checked_number(x, words)
    return_object(words)


def _address(x: Object) -> Object:
    # Some storages get their memory only when asked for it.
    start = x.slot(Tensor, "_storage").attribute("address")
    word, offset = Variable(start.address), x.slot(Tensor, "_offset").integer()
    with when(offset != 0):
        word.value = Object.of_integer(start.integer() + offset).address
        start.release()
    return Object(word.value)


def _checked_number(x: Object, words: Object) -> Object:
    word = Variable(x.address)
    with when(x.is_(None)):
        word.value = Object.known(0).address
    with when(x.type.is_(int)), when(~x.signed()[1]):
        call_function("PyLong_AsUnsignedLongLong", x.address)
        with when(call_function("PyErr_Occurred") != 0):
            words.release()
            return_(0)
    return Object(word.value).owned()


def _new_tensor(type: Object, extent: Object) -> None:
    return_object(fresh_tensor(type, extent))


def fresh_tensor(type: Object, extent: Object) -> Object:
    """`make_tensor(Storage(extent), 0, type)`."""
    (size, fits), owner, address = extent.signed(), Variable(0), Variable(0)
    for is_small in branches(fits & (size < heap.SMALLEST_POOLED)):
        if is_small:
            owner.value = Object.made_by("PyBytes_FromStringAndSize", 0, size + ALIGNMENT).address
            start = call_function("PyBytes_AsString", owner.value)
            address.value = Object.of_integer((start + ALIGNMENT - 1) & -ALIGNMENT).address
        else:
            memory = Object.made_by("PyObject_CallOneArg", Object.known(heap.allocate), extent)
            owner.value, address.value = memory[0].owned().address, memory[1].owned().address
            memory.release()
    model = make_tensor(Storage(0, (None, 0)), 0, None)  # type: ignore[arg-type]
    storage = Object.like(model._storage, owner=Object(owner.value), address=Object(address.value), size=extent.owned())
    return Object.like(model, _storage=storage, _counter=storage.owned(), _type=type.owned())


def _plain_key(arguments: Object) -> None:
    """Bytes that spell out plain data, with its classes. None for anything else, or for too much of it.

    Types and the like are spelt by their addresses, so whoever keeps the key must keep the arguments.
    """
    key = local_array(I64, 2 * MOST_KEYED)
    count = call_function("spell", arguments.address, key, 0)
    with when(count > MOST_KEYED):
        return_known(None)
    return_object(Object.made_by("PyBytes_FromStringAndSize", key, 16 * count))


def _spell(x: Object, key: Pointer, count: Value) -> None:
    """Put a class and a value for each part of `x` after the `count` pairs in `key`, and return the new count."""
    refused, value, total = MOST_KEYED + 1, key + (2 * count + 1), Variable(count + 1)

    def follow_with(part: Object) -> None:
        total.value = call_function("spell", part.address, key, total.value)

    with when(count >= MOST_KEYED):
        return_(refused)
    key[2 * count], value[0] = x.type.address, 0
    with when(x.type.is_(int)):
        value[0], fits = x.signed()
        return_(select(fits, total.value, refused))
    with when(is_among(x.type, _KEYED_BY_ADDRESS) | x.type.is_(Interned) | x.type.type.is_(Interned)):
        value[0] = x.address
        return_(total.value)
    with when(x.type.is_(float)):
        value.cast(F64)[0] = call_function("PyFloat_AsDouble", x.address, returns=F64)
        return_(total.value)
    with when(x.type.is_(slice)):
        for end in ("start", "stop", "step"):
            follow_with(x.slot(slice, end))
        return_(total.value)
    with when(x.is_instance(tuple)):
        value[0] = x.length
        for _, item in x.enumerated():
            follow_with(item)
        return_(total.value)
    with when(x.type.is_(list)):
        value[0] = x.length
        for position in loop(x.length):
            item = Object.made_by("PyList_GetItem", x, position)
            # A list may change, and so keeps nothing alive.
            with when(~item.type.is_(int)):
                return_(refused)
            follow_with(item)
        return_(total.value)
    return_(refused)


def _define_spell() -> None:
    with define("spell", 3) as (x, key, count):
        _spell(Object(x), Pointer.at(key, I64), count)


_BODIES: dict[str, Any] = {
    "signature": _signature,
    "any_requires_grad": _any_requires_grad,
    "are_alike_and_apart": _are_alike_and_apart,
    "words": _words,
    "new_tensor": _new_tensor,
    "plain_key": _plain_key,
}


def _first_call(name: str, *arguments: Any) -> Any:
    vars(native).update(zip(_BODIES, make_builtins(_BODIES, _define_spell), strict=True))
    return getattr(native, name)(*arguments)


native = SimpleNamespace(**{name: functools.partial(_first_call, name) for name in _BODIES})


@with_vectorcall
class Remembered(NativeCallable):
    """A function with the results that it has given, by the `plain_key` of their arguments."""

    __slots__ = ("known", "read", "is_kept", "__dict__")

    def __init__(self, read: Callable[..., Any], is_kept: Callable[[type], bool] | None = None) -> None:
        """`is_kept` says which classes of results are, if not all."""
        functools.update_wrapper(self, read, updated=())
        self.read, self.is_kept, self._entry = read, is_kept, _recall_entry[0]
        self.known: dict[bytes, tuple[Any, Any]] = {}
        _all_remembered.append(self)

    @pure
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if keywords or (key := native.plain_key(arguments)) is None:
            return self.read(*arguments, **keywords)
        if (entry := self.known.get(key)) is None:
            entry = self.read(*arguments), arguments
            if len(self.known) >= _MOST_REMEMBERED:
                self.known.clear()
            if self.is_kept is None or self.is_kept(type(entry[0])):
                self.known[key] = entry
        return entry[0]

    @staticmethod
    def use_entry(entry: int) -> None:
        """From now on, `define_recall`'s code answers what is known. What is known so far is not `Interned`."""
        _recall_entry[0] = entry
        for function in _all_remembered:
            function._entry = entry
            function.known.clear()


_all_remembered: list[Remembered] = []
_recall_entry = [0]


def define_recall() -> None:
    """Define `recall`, a vectorcall entry for `Remembered` that leaves only arguments with no key to its `__call__`."""
    _define_spell()
    with define("recall", 4, exported=True) as (address, first, flagged_count, keyword_names):
        function, count = Object(address), flagged_count & (1 << 63) - 1
        arguments, names, given = Pointer.at(first, I64), Object(keyword_names), Variable(count)
        key, total = local_array(I64, 2 * MOST_KEYED), Variable(1)
        key[0], key[1] = Object.known(tuple).address, count
        with when(keyword_names != 0):
            key[0], given.value = Object.known(dict).address, count + names.length
            total.value = call_function("spell", keyword_names, key, total.value)
        for position in loop(given.value):
            total.value = call_function("spell", arguments[position], key, total.value)
        with when(total.value <= MOST_KEYED):
            spelling = Object.made_by("PyBytes_FromStringAndSize", key, 16 * total.value)
            entry = call_function("PyDict_GetItem", function.slot(Remembered, "known").address, spelling.address)
            with when(entry != 0):
                spelling.release()
                return_object(Object(entry)[0].owned())
            read = function.slot(Remembered, "read")
            result = call_function("PyObject_Vectorcall", read.address, first, count, keyword_names)
            with when(result != 0):
                result_or_zero = _keep(function, spelling, Object(result), arguments, given.value, names)
                spelling.release()
                return_(result_or_zero)
            spelling.release()
            return_(0)
        method = Object.made_by("PyMethod_New", Object.known(Remembered.__call__), function)
        result = call_function("PyObject_Vectorcall", method.address, first, flagged_count, keyword_names)
        method.release()
        return_(result)


def _keep(function: Object, key: Object, result: Object, arguments: Pointer, count: Value, names: Object) -> Value:
    """As `Remembered.__call__` after a miss. It returns `result`, which is owned, or 0 for an exception."""
    known, is_kept = (function.slot(Remembered, name) for name in ("known", "is_kept"))
    keeps = Variable(True)
    with when(~is_kept.is_(None)):
        verdict = is_kept.call(result.type)
        keeps.value = verdict.is_(True)
        verdict.release()
    with when(keeps.value):
        entry, given = Object.made_by("PyTuple_New", 2), Object.made_by("PyTuple_New", count + 1)
        for position in loop(count):
            given[position] = Object(arguments[position]).owned()
        given[count] = Object(select(names.address == 0, Object.known(None).address, names.address)).owned()
        entry[0], entry[1] = result.owned(), given
        with when(call_function("PyDict_Size", known.address) >= _MOST_REMEMBERED):
            call_function("PyDict_Clear", known.address)
        status = call_function("PyDict_SetItem", known.address, key.address, entry.address, returns=I32)
        entry.release()
        with when(status != 0):
            result.release()
            return_(0)
    return result.address


def remembered(read: Callable[..., _Reading]) -> Callable[..., _Reading]:
    """For a pure function that reads an operator's arguments, and is given `TensorType`s in place of tensors.

    Unlike `lru_cache`, it tells `(2,)` from `(2.0,)`, takes lists and slices, and trusts no number that can change.
    """
    return Remembered(read)


class Interned(type):
    """The class of primitives' classes. Equal plain arguments give one object, which is then known by its
    address. That is only ever a saving: equal primitives need not be the same object.
    """


def start_interning() -> None:
    @functools.cache
    def is_value(kind: type) -> bool:
        own = vars(kind)  # A dataclass has a hash of its own only if it compares by fields and never changes.
        return "__dataclass_fields__" in own and own.get("__hash__") is not None

    Interned.__call__ = Remembered(type.__call__, is_value)  # type: ignore[method-assign]
