"""Python's objects in generated code, and generated functions as CPython builtins.

A builtin costs a hundredth of a ctypes call. It checks nothing that its one caller vouches for.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from evenflame._codegen import emitter, jit
from evenflame._codegen.control import Variable, loop, return_, when
from evenflame._codegen.cpython_layouts import FIRST_TUPLE_ITEM, HEADER_WORDS, slot_position
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.targets import Target, host_target
from evenflame._codegen.values import Value

Class = type  # `Object.type` hides the name.

_METH_FASTCALL = 0x80


class Object:
    """A reference. One that is `owned` must be stored, returned or released, and any other is borrowed."""

    def __init__(self, address: Value) -> None:
        self.address, self._words = address, Pointer.at(address, I64)

    @staticmethod
    def known(thing: object) -> Object:
        """An object of this process. The code names it by a symbol, so that it can be cached on disk."""
        module = emitter.module()
        name = module.objects.setdefault(id(jit.keep_forever(thing)), f"object{len(module.objects)}")
        module.globals[name] = f"@{name} = external global i64"
        return Object(Pointer(I64, f"@{name}").address)

    @staticmethod
    def made_by(function: str, *arguments: Object | Pointer | Value | int) -> Object:
        """The result of a function of Python's C API. If that raises, so does the builtin."""
        address = call_function(function, *(x.address if isinstance(x, Object) else x for x in arguments))
        with when(address == 0):
            return_(0)
        return Object(address)

    @staticmethod
    def of_integer(value: Value) -> Object:
        return Object.made_by("PyLong_FromLongLong", value)

    @property
    def type(self) -> Object:
        return Object(self._words[HEADER_WORDS - 1])

    def is_(self, thing: object) -> Value:
        return self.address == Object.known(thing).address

    def is_instance(self, kind: Class) -> Value:
        return call_function("PyType_IsSubtype", self.type.address, Object.known(kind).address, returns=I32) != 0

    def integer(self) -> Value:
        """The low 64 bits of an int."""
        return call_function("PyLong_AsUnsignedLongLongMask", self.address)

    def signed(self) -> tuple[Value, Value]:
        """An int's value, and whether 64 bits hold it."""
        overflow = local_array(I32, 1)
        return call_function("PyLong_AsLongLongAndOverflow", self.address, overflow), overflow[0] == 0

    def owned(self) -> Object:
        call_function("Py_IncRef", self.address)
        return self

    def release(self) -> None:
        call_function("Py_DecRef", self.address)

    def attribute(self, name: str) -> Object:
        """As `getattr`, and owned."""
        return Object.made_by("PyObject_GetAttr", self, Object.known(name))

    def field(self, kind: Any, name: str) -> Object:
        """An item of a named tuple whose class is `kind`."""
        return self[kind._fields.index(name)]

    def slot(self, kind: Class, name: str, *, checked: bool = True) -> Object:
        """One of the `__slots__` of an instance of `kind`, whatever a subclass has put in its way."""
        address = self._words[slot_position(kind, name)]
        if checked:
            with when(address == 0):
                call_function("PyErr_SetObject", Object.known(AttributeError).address, Object.known(name).address)
                return_(0)
        return Object(address)

    def replace_slot(self, kind: Class, name: str, value: Object) -> None:
        """Set a slot that is not empty. It takes the reference over."""
        old = self.slot(kind, name, checked=False)
        self._words[slot_position(kind, name)] = value.address
        old.release()

    def try_call(self, *arguments: Object) -> Value:
        """The address of the owned result, or 0 if the call raised."""
        given = local_array(I64, max(1, len(arguments)))
        for position, argument in enumerate(arguments):
            given[position] = argument.address
        return call_function("PyObject_Vectorcall", self.address, given, len(arguments), 0)

    def call(self, *arguments: Object) -> Object:
        """The owned result. If the call raises, so does the builtin."""
        address = self.try_call(*arguments)
        with when(address == 0):
            return_(0)
        return Object(address)

    def fill_list(self, position: Value | int, item: Object) -> None:
        """Fill a place of a new list, which takes the reference over."""
        call_function("PyList_SetItem", self.address, position, item.address, returns=I32)

    @staticmethod
    def like(model: object, **slots: Object) -> Object:
        """A new object with the class and the slots of `model`, but for these, which it takes over."""
        kind = type(model)
        made = Object.made_by("PyType_GenericAlloc", Object.known(kind), 0)
        for name in (name for base in kind.__mro__ for name in vars(base).get("__slots__", ())):
            if not name.startswith("__"):
                value = slots[name] if name in slots else Object.known(getattr(model, name)).owned()
                made._words[slot_position(kind, name)] = value.address
        return made

    # What follows is for tuples.

    @property
    def length(self) -> Value:
        return self._words[HEADER_WORDS]

    @property
    def items(self) -> Pointer:
        return self._words + FIRST_TUPLE_ITEM

    def __getitem__(self, position: Value | int) -> Object:
        return Object(self._words[FIRST_TUPLE_ITEM + position])

    def __setitem__(self, position: Value | int, item: Object) -> None:
        """Fill an empty place of a new tuple, which takes the reference over."""
        self._words[FIRST_TUPLE_ITEM + position] = item.address

    def enumerated(self) -> Iterator[tuple[Value, Object]]:
        for position in loop(self.length):
            yield position, self[position]


@contextmanager
def gil_released(condition: Value) -> Iterator[None]:
    interpreter = Variable(0)
    with when(condition):
        interpreter.value = call_function("PyEval_SaveThread")
    yield
    with when(condition):
        call_function("PyEval_RestoreThread", interpreter.value)


def return_object(result: Object) -> None:
    """Return an owned reference from the builtin."""
    return_(result.address)


def return_known(thing: object) -> None:
    return_object(Object.known(thing).owned())


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def builtin_at(name: str, address: int) -> Any:
    definition = jit.keep_forever(_MethodDefinition(name.encode(), address, _METH_FASTCALL, None))
    create = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))
    return create(ctypes.addressof(definition), None, None)


def make_builtins(
    bodies: Mapping[str, Callable[..., None]], define_helpers: Callable[[], None], libc: Sequence[str] = ()
) -> list[Any]:
    """A builtin for each body, which is given an `Object` for each of its parameters."""

    def define_all() -> None:
        define_helpers()
        for name, body in bodies.items():
            with define(name, 3, exported=True) as (_, arguments, _):
                body(*(Object(Pointer.at(arguments, I64)[at]) for at in range(body.__code__.co_argcount)))

    return list(map(builtin_at, bodies, load_functions(define_all, list(bodies), libc)))


loaded_definitions: list[Callable[[], None]] = []
"""What `load_functions` has been given, so that it can be generated for other targets too."""


def module_of(define_all: Callable[[], None], target: Target) -> tuple[str, emitter.Module]:
    with emitter.new_module(target) as module:
        define_all()
        return module.text(), module


def load_functions(define_all: Callable[[], None], exports: Sequence[str], libc: Sequence[str] = ()) -> list[int]:
    """Generate functions that call Python's C API, link them into this process, and return those of `exports`."""
    loaded_definitions.append(define_all)
    source, module = module_of(define_all, host_target())
    process, called = ctypes.CDLL(None), [*libc, *(name for name in module.globals if name.startswith(("Py", "_Py")))]
    imports = {name: ctypes.cast(process[name], ctypes.c_void_p).value or 0 for name in called}
    imports |= {name: address for address, name in module.objects.items()}
    return jit.load(source, host_target(), exports, imports)
