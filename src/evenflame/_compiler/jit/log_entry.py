"""Generated code that logs a repeated call without a Python frame. Its plain form is `Session.run`.

Logging in Python costs several times what running the call eagerly does. Every unusual call is left to the method.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflame._codegen import guard_pages
from evenflame._codegen.control import Variable, branches, loop, return_, when
from evenflame._codegen.cpython import Object, load_functions
from evenflame._codegen.pointers import Pointer
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.values import Value, select
from evenflame._core.execution import KernelRunner, Runner, ViewRunner, runners
from evenflame._core.interpreters import LazyTracer
from evenflame._core.primitive import Primitive
from evenflame._core.shortcut_entry import DECLINED, model_tensor, view_base
from evenflame._core.shortcuts import shortcuts
from evenflame._core.storage import Pending, Storage
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU
from evenflame._ops.views import AsStrided

_MOST_CALLS = 1 << 14


class Logger(LazyTracer):
    """The part of a session that the generated code works on."""

    __slots__ = ("_log", "_known", "parameters", "_counted", "_most_steps", "_most_arguments")

    is_watched = False
    """Whether a proof must see the operators' Python run."""

    def native_entry(self) -> int:
        return 0 if self.is_watched or shortcuts.key_of is None else _entry()


class _Call(NamedTuple):
    runner: Runner
    outputs: tuple[tuple[Any, int, int], ...]
    """Each one's type, extent, and skip if it is a view."""
    is_single: bool
    is_view: bool
    keeps_base: bool
    named_by_key: Any
    """The objects whose addresses are in the key, which must not be given to others."""


_FIELD = {name: at for at, name in enumerate(_Call._fields)}


def note_call(primitive: Primitive, operands: tuple[Any, ...], runner: KernelRunner | ViewRunner) -> None:
    """Let the generated code log this call from now on, if it can."""
    if shortcuts.key_of is None:
        shortcuts.count_repeat()
        return
    if primitive.can_fail or type(primitive) is AsStrided or any(x.place is not CPU for x in runner.output_types):
        return
    if (key := shortcuts.key_of(primitive, operands, None)) is None or key in runners.logged:
        return
    is_view = isinstance(runner, ViewRunner)
    windows = runner.windows if isinstance(runner, ViewRunner) else [(0, type) for type in runner.output_types]
    outputs = tuple([(type, type.extent, skip) for skip, type in windows])
    named = primitive, [x._type for x in operands if isinstance(x, Tensor)]
    if len(runners.logged) >= _MOST_CALLS:
        runners.logged.clear()
    runners.logged[key] = _Call(runner, outputs, runner.single is not None, is_view, primitive.differentiable, named)


def start_logging_natively() -> None:
    """Generate the code now. Otherwise that waits until calls have been repeated, and some later call waits for it."""
    if not guard_pages.SIDE:
        shortcuts.start()
        _entry()


def _of(x: Object, name: str) -> Object:
    return x.slot(Tensor, name, checked=False)


def _tuple(*items: Object) -> Object:
    made = Object.made_by("PyTuple_New", len(items))
    for at, item in enumerate(items):
        made[at] = item.owned()
    return made


def _place(x: Object) -> Object:
    return _tuple(_of(x, "_storage"), _of(x, "_offset"), _of(x, "_type"))


def _add(function: str, container: Object, item: Object) -> None:
    with when(call_function(function, container.address, item.address, returns=I32) != 0):
        return_(0)


def _decline_unless_ordinary(logger: Object, storage: Object) -> None:
    """It must have memory that only we write to, or be a result of this log."""
    is_pending = storage.type.is_(Pending)
    with when(~(is_pending | storage.type.is_(Storage))):
        return_(DECLINED)
    with when(storage.slot(Storage, "escaped").is_(True)):
        return_(DECLINED)
    with when(is_pending), when((source := storage.slot(Pending, "source")).address != logger.address):
        has_memory = storage.slot(Storage, "address", checked=False).address != 0
        with when(~(source.is_(None) & has_memory)):
            return_(DECLINED)


def _meet(logger: Object, x: Object) -> None:
    known, storage = logger.slot(Logger, "_known"), _of(x, "_storage")
    with when(call_function("PySet_Contains", known.address, storage.address, returns=I32) == 0):
        _add("PySet_Add", known, storage)
        _add("PyList_Append", logger.slot(Logger, "_counted"), Object.known(None))
        with when(~x.type.is_(Tensor)):
            identity = Object.of_integer(storage.address)
            _add("PySet_Add", logger.slot(Logger, "parameters"), identity)
            identity.release()


def _pending_tensor(logger: Object, output: Object) -> Object:
    storage = Object.made_by("PyType_GenericAlloc", Object.known(Pending), 0)
    settings = {"version": 0, "duals": None, "derived": None, "escaped": False, "read_only": False}
    for name, value in {"size": output[1], "source": logger, **settings}.items():
        storage.replace_slot(Pending, name, (value if isinstance(value, Object) else Object.known(value)).owned())
    return Object.like(model_tensor(), _storage=storage, _counter=storage.owned(), _type=output[0].owned())


def _decline_unless_views_fit(x: Object, outputs: Object) -> None:
    size, start = _of(x, "_storage").slot(Storage, "size").integer(), _of(x, "_offset").integer()
    for _, output in outputs.enumerated():
        extent, offset = output[1].integer(), start + output[2].integer()
        with when((extent != 0) & ((offset < 0) | (offset > size - extent))):
            return_(DECLINED)


def _window(x: Object, output: Object, bases: Sequence[Object]) -> Object:
    return Object.like(
        model_tensor(),
        _storage=_of(x, "_storage").owned(),
        _counter=_of(x, "_counter").owned(),
        _offset=Object.of_integer(_of(x, "_offset").integer() + output[2].integer()),
        _type=output[0].owned(),
        _base=bases[0].owned(),
        _base_node=bases[1].owned(),
    )


def _each_operand(operands: Pointer, count: Value, tensor: Callable[[Object], None]) -> None:
    for position in loop(count):
        with when((x := Object(operands[position])).is_instance(Tensor)):
            tensor(x)


def _operands_as_logged(operands: Pointer, count: Value) -> tuple[Object, Object]:
    """The tensors' places, and the numbers."""
    places, numbers = Variable(0), Variable(0)
    for position in loop(count):
        is_tensor = (x := Object(operands[position])).is_instance(Tensor)
        places.value += is_tensor.to(I64)
        numbers.value += (~is_tensor & ~x.is_(None)).to(I64)
    taken, given = Object.made_by("PyTuple_New", places.value), Object.made_by("PyTuple_New", numbers.value)
    places.value = numbers.value = 0
    for position in loop(count):
        for has_place in branches((x := Object(operands[position])).is_instance(Tensor)):
            if has_place:
                taken[places.value] = _place(x)
                places.value += 1
                continue
            with when(~x.is_(None)):
                given[numbers.value] = x.owned()
                numbers.value += 1
    return taken, given


def _define_log_call() -> None:
    """`log_call(logger, key, operands, count, sets_base)` returns the result, 0 for an exception, or `DECLINED`."""
    with define("log_call", 5, exported=True) as (address, key, first, count, sets_base):
        logger, operands = Object(address), Pointer.at(first, I64)
        call = Object(call_function("PyDict_GetItem", Object.known(runners.logged).address, key))
        is_long = logger.slot(Logger, "_log").length > logger.slot(Logger, "_most_steps").integer()
        is_wide = logger.slot(Logger, "_counted").length > logger.slot(Logger, "_most_arguments").integer()
        with when((call.address == 0) | is_long | is_wide):
            return_(DECLINED)
        _each_operand(operands, count, lambda x: _decline_unless_ordinary(logger, _of(x, "_storage")))
        outputs, is_view = call[_FIELD["outputs"]], call[_FIELD["is_view"]].is_(True)
        base, base_node = Variable(0), Variable(0)
        with when(is_view):
            _decline_unless_views_fit(Object(operands[0]), outputs)
            keeps_base = (sets_base != 0) & call[_FIELD["keeps_base"]].is_(True)
            base.value, base_node.value = (x.address for x in view_base(Object(operands[0]), keeps_base))

        call.owned()  # Allocating may collect garbage, and so run any Python.
        taken, numbers = _operands_as_logged(operands, count)
        results, made = (Object.made_by("PyTuple_New", outputs.length) for _ in range(2))
        for position, output in outputs.enumerated():
            for view in branches(is_view):
                bases = Object(base.value), Object(base_node.value)
                results[position] = (
                    _window(Object(operands[0]), output, bases) if view else _pending_tensor(logger, output)
                )
            made[position] = _place(results[position])
        entry = _tuple(call[_FIELD["runner"]], taken, made, numbers)

        # From here no Python runs, so others see the log and the known storages change together.
        _add("PyList_Append", logger.slot(Logger, "_log"), entry)
        _each_operand(operands, count, lambda x: _meet(logger, x))
        for _, x in results.enumerated():
            _add("PySet_Add", logger.slot(Logger, "_known"), _of(x, "_storage"))
        for _ in loop(numbers.length):
            _add("PyList_Append", logger.slot(Logger, "_counted"), Object.known(None))
        result = Object(select(call[_FIELD["is_single"]].is_(True), results[0].address, results.address)).owned()
        for owned in (entry, taken, made, numbers, results, call):
            owned.release()
        return_(result.address)


@functools.cache
def _entry() -> int:
    return load_functions(_define_log_call, ["log_call"])[0]
