"""The generated code behind `shortcuts`. Each step here has its plain form in Python, which the docstrings name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._codegen import heap, program
from evenflame._codegen.builtin import Header
from evenflame._codegen.control import Variable, branches, loop, return_, when
from evenflame._codegen.cpython import (
    Object,
    gil_released,
    return_known,
    return_object,
)
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.runtime import Slot, define_runtime
from evenflame._codegen.scalars import F64, I32, I64
from evenflame._codegen.system import call_address, call_function, define
from evenflame._codegen.threads import Pool, pool
from evenflame._codegen.values import Value, select
from evenflame._core import graph
from evenflame._core.execution import runners
from evenflame._core.interpreters import EMPTY, Stack
from evenflame._core.modes import modes
from evenflame._core.native import fresh_tensor, is_among
from evenflame._core.operator_entry import COUNT_MASK
from evenflame._core.storage import Storage, lazy_readers
from evenflame._core.tensor import Tensor, make_tensor

_MOST_OPERANDS = 32
_MOST_OUTPUTS = 32
DECLINED = 1
"""In place of an object's address: the call is left to Python, and nothing has happened."""


def _mode_is(name: str, value: object) -> Value:
    setting = Object.known(modes).attribute(name)
    setting.release()  # `modes` still holds it.
    return setting.is_(value)


def _is_tensor(x: Object) -> Value:
    return call_function("is_tensor", x.address) != 0


def _define_is_tensor() -> None:
    with define("is_tensor", 1) as (address,):
        x = Object(address)
        with when(x.type.is_(Tensor)):
            return_(1)
        return_(x.is_instance(Tensor).to(I64))


def _field(x: Object, name: str) -> Object:
    return x.slot(Tensor, name, checked=False)


def _define_call_key() -> None:
    """`call_key(primitive, operands, count, out, tracked)`: bytes that tell a call from any with another plan.

    `out` is 0 or the one tensor to overwrite. `tracked` is set if autograd may be concerned.
    """
    with define("call_key", 5) as (primitive, first, count, out_address, flag):
        operands, out, tracked = Pointer.at(first, I64), Object(out_address), Pointer.at(flag, I64)
        key, overwritten = local_array(I64, _MOST_OPERANDS + 3), Variable(0)

        def type_of(x: Object) -> Value:
            # A tensor that was made without `make_tensor` may have empty slots.
            with when((_field(x, "_type").address == 0) | (_field(x, "_autograd").address == 0)):
                return_(DECLINED)
            with when(_field(x, "_requires_grad").is_(True)):
                tracked[0] = 1
            with when(~(base := _field(x, "_base")).is_(None)), when(_field(base, "_requires_grad").is_(True)):
                tracked[0] = 1
            return _field(x, "_type").address

        with when(count > _MOST_OPERANDS):
            return_(DECLINED)
        key[0], tracked[0] = primitive, 0
        with when(out_address != 0):
            with when(~_is_tensor(out)):
                return_(DECLINED)
            key[1 + count] = type_of(out)
            with when(~(storage := _field(out, "_storage")).type.is_(Storage)):
                return_(DECLINED)
            with when(storage.slot(Storage, "read_only").is_(True)):
                return_(DECLINED)
        for position in loop(count):
            x = Object(operands[position])
            for is_tensor in branches(_is_tensor(x)):
                if not is_tensor:
                    key[1 + position] = x.type.address
                    continue
                key[1 + position] = type_of(x)
                with when(x.address == out_address):
                    overwritten.value |= overwritten.value.like(1) << position
                with when((out_address != 0) & (x.address != out_address)):
                    _decline_if_they_may_overlap(_field(x, "_storage"), _field(out, "_storage"))
        key[2 + count] = overwritten.value
        words = count + select(out_address == 0, 1, count.like(3))
        return_(call_function("PyBytes_FromStringAndSize", key, 8 * words))


def _decline_if_they_may_overlap(source: Object, target: Object) -> None:
    with when((source.address == target.address) | ~source.type.is_(Storage)):
        return_(DECLINED)
    with when(share_escaped_bytes(source, target)):
        return_(DECLINED)


def share_escaped_bytes(one: Object, other: Object) -> Value:
    """`Storage.may_overlap` for two storages that are not the same. It assumes the worst of any but a plain one."""
    shares = Variable(one.slot(Storage, "escaped").is_(True) & other.slot(Storage, "escaped").is_(True))
    with when(shares.value & one.type.is_(Storage) & other.type.is_(Storage)):
        start, size, other_start, other_size = (
            x.slot(Storage, name).integer() for x in (one, other) for name in ("address", "size")
        )
        shares.value = (other_start - start < size) & (start - other_start < other_size)
    return shares.value


def _define_operand_word() -> None:
    """`operand_word(x, word)`, as `native.words`. It returns 0 for an exception, and may decline."""
    with define("operand_word", 2) as (address, place):
        x, word = Object(address), Pointer.at(place, I64)
        with when(_is_tensor(x)):
            storage = _field(x, "_storage")
            for is_plain in branches(storage.type.is_(Storage)):
                start = storage.slot(Storage, "address") if is_plain else storage.attribute("address")
                word[0] = start.integer() + _field(x, "_offset").integer()
                if not is_plain:
                    start.release()
            return_(address)
        word[0] = 0
        with when(x.type.is_(float)):
            word.cast(F64)[0] = call_function("PyFloat_AsDouble", address, returns=F64)
        with when(is_among(x.type, (int, bool))):
            word[0], fits = x.signed()
            return_(select(fits, address, DECLINED))
        return_(address)


def _new_outputs(shortcut_class: Any, shortcut: Object, make: Callable[[Object], Object]) -> Object:
    """The one result, or the tuple of them. `make` is given each one's type, extent and skip."""
    outputs, results = shortcut.slot(shortcut_class, "outputs"), Variable(0)
    is_single = shortcut.slot(shortcut_class, "is_single").is_(True)
    with when(~is_single):
        results.value = Object.made_by("PyTuple_New", outputs.length).address
    for position, output in outputs.enumerated():
        result = make(output)
        for single in branches(is_single):
            if single:
                results.value = result.address
            else:
                Object(results.value)[position] = result
    return Object(results.value)


def _define_run_view(shortcut_class: Any) -> None:
    """`run_view(shortcut, x, sets_base)`, as `ViewRunner.run` and `View.__call__`."""
    with define("run_view", 3) as (address, source, sets_base):
        shortcut, x = Object(address), Object(source)
        storage, start = _field(x, "_storage"), _field(x, "_offset").integer()
        with when(~storage.type.is_(Storage)):
            return_(DECLINED)
        size = storage.slot(Storage, "size").integer()
        for _, output in shortcut.slot(shortcut_class, "outputs").enumerated():
            extent, offset = output[1].integer(), start + output[2].integer()
            with when((extent != 0) & ((offset < 0) | (offset > size - extent))):
                return_(DECLINED)

        base, base_node = view_base(x, (sets_base != 0) & shortcut.slot(shortcut_class, "keeps_base").is_(True))

        def window(output: Object) -> Object:
            return Object.like(
                model_tensor(),
                _storage=storage.owned(),
                _counter=_field(x, "_counter").owned(),
                _offset=Object.of_integer(start + output[2].integer()),
                _type=output[0].owned(),
                _base=base.owned(),
                _base_node=base_node.owned(),
            )

        return_object(_new_outputs(shortcut_class, shortcut, window))


def view_base(x: Object, keeps_base: Value) -> tuple[Object, Object]:
    """The `_base` and `_base_node` for a view of `x`, borrowed."""
    base, base_node = Variable(Object.known(None).address), Variable(Object.known(None).address)
    with when(keeps_base):
        is_view = ~_field(x, "_base").is_(None)
        root = Object(select(is_view, _field(x, "_base").address, x.address))
        is_followed = Variable(_field(x, "_requires_grad").is_(False) & (~is_view | _field(root, "_node").is_(None)))
        with when(~is_followed.value):
            is_followed.value = _mode_is("grad", True)
        with when(is_followed.value):
            base.value, base_node.value = root.address, _field(root, "_node").address
    return Object(base.value), Object(base_node.value)


def model_tensor() -> Tensor:
    return make_tensor(Storage(0, (None, 0)), 0, None)  # type: ignore[arg-type]


def _define_run_kernel(shortcut_class: Any, most_derived: int) -> None:
    """`run_kernel(shortcut, operands, count, out)`, as `KernelRunner.run`, or `execute_write` with an `out`."""
    with define("run_kernel", 4) as (address, first, count, out_address):
        shortcut, operands, out = Object(address), Pointer.at(first, I64), Object(out_address)
        outputs, derived = (shortcut.slot(shortcut_class, name) for name in ("outputs", "derived"))
        slots = local_array(I64, len(Slot) + _MOST_OPERANDS + _MOST_OUTPUTS + most_derived)
        words, held = slots + len(Slot), local_array(I64, most_derived)

        is_watched = ~Object.known(program.stopwatch).slot(type(program.stopwatch), "report").is_(None)
        has_own_threads = call_function("PyDict_Size", Object.known(pool).slot(Pool, "overrides").address) != 0
        with when(is_watched | has_own_threads | (outputs.length > _MOST_OUTPUTS)):
            return_(DECLINED)
        header, failure = Pointer.at(shortcut.slot(shortcut_class, "header").integer(), I64), local_array(I64, 2)
        with when(is_draft := shortcut.slot(shortcut_class, "is_draft").is_(True)):
            header[-1] -= 1  # As `Draft.take_call`.
            with when(header[-1] < 0):
                return_(DECLINED)
        for position in loop(count):
            status = call_function("operand_word", operands[position], words + position)
            with when((status == 0) | (status == DECLINED)):
                return_(status)
        for position, derivation in derived.enumerated():
            held[position] = _derived_memory(Object(operands[derivation[0].integer()]), derivation).address
        for position in loop(derived.length):
            words[count + outputs.length + position] = Object(held[position]).owned()[1].integer()

        results = Variable(out_address)
        for is_write in branches(out_address != 0):
            if is_write:
                _mark_written(out.owned())
            else:
                results.value = _new_outputs(shortcut_class, shortcut, lambda x: fresh_tensor(x[0], x[1])).address
        is_single = shortcut.slot(shortcut_class, "is_single").is_(True)
        for position in loop(outputs.length):
            result = Variable(results.value)
            with when(~is_single):
                result.value = Object(results.value)[position].address
            call_function("operand_word", result.value, words + (count + position))

        status = call_function("run_program", header, slots, failure)
        for position in loop(derived.length):
            Object(held[position]).release()
        with when((status == DECLINED) & is_draft):  # Python makes the call again, with a plan that knows the message.
            Object(results.value).release()
            return_(DECLINED)
        with when(status == DECLINED):
            arguments = shortcut, Object.of_integer(failure[0]), Object.of_integer(failure[1])
            Object.known(shortcut_class.fail).try_call(*arguments)
            for number in arguments[1:]:
                number.release()
        with when((status == 0) | (status == DECLINED)):
            Object(results.value).release()
            return_(0)
        with when(out_address != 0):
            _drop_derived(_field(out, "_storage"))
        return_(results.value)


def _derived_memory(x: Object, derivation: Object) -> Object:
    """What `Storage.derive` has kept, borrowed."""
    storage = _field(x, "_storage")
    with when(~storage.type.is_(Storage)):
        return_(DECLINED)
    with when((known := storage.slot(Storage, "derived")).is_(None)):
        return_(DECLINED)
    key = Object.made_by("PyTuple_New", 2)
    key[0], key[1] = derivation[2].owned(), Object.of_integer(_field(x, "_offset").integer() + derivation[1].integer())
    memory = Object(call_function("PyDict_GetItem", known.address, key.address))
    key.release()
    with when((memory.address == 0) | memory.is_(None)):
        return_(DECLINED)
    return memory


def _mark_written(x: Object) -> None:
    """The usual case of `Storage.mark_written`, and that method for any other."""
    storage, counter = _field(x, "_storage"), _field(x, "_counter")
    is_unread = call_function("PyDict_Size", Object.known(lazy_readers).address) == 0
    is_own_counter = counter.address == storage.address
    for is_usual in branches(is_unread & is_own_counter & storage.slot(Storage, "derived").is_(None)):
        if is_usual:
            storage.replace_slot(Storage, "version", Object.of_integer(storage.slot(Storage, "version").integer() + 1))
        else:
            Object.known(Storage.mark_written).call(storage, counter).release()


def _drop_derived(storage: Object) -> None:
    with when(~storage.slot(Storage, "derived").is_(None)):
        Object.known(Storage.finish_write).call(storage).release()


def _define_run_program() -> None:
    """`run_program(header, slots, failure)`, as `Program.run_on`: 0 for an exception, `DECLINED` for a failure."""
    with define("run_program", 3) as (start, first, failure):
        header, slots = Pointer.at(start, I64), Pointer.at(first, I64)
        threads = Object.known(pool).slot(Pool, "threads").integer()
        size = header[Header.TEMPORARIES_SIZE] + threads * header[Header.SCRATCH_SIZE]
        spares, workspace, address = Object.known(program.spare_workspaces), Variable(0), Variable(0)
        is_borrowed = (size != 0) & (size <= program.SPARE_WORKSPACE_BYTES)
        with when(size != 0):
            for is_spare in branches(is_borrowed & (spares.length != 0)):
                if is_spare:
                    workspace.value = Object.known(program.spare_workspaces.pop).call().address
                else:
                    wanted = Object.of_integer(select(is_borrowed, program.SPARE_WORKSPACE_BYTES, size))
                    workspace.value = Object.known(heap.allocate).call(wanted).address
                    wanted.release()
            address.value = Object(workspace.value)[1].integer()
        slots[Slot.ZERO], slots[Slot.TEMPORARIES] = 0, address.value
        slots[Slot.SCRATCH] = address.value + header[Header.TEMPORARIES_SIZE]
        settings = Object.known(pool).slot(Pool, "address").integer(), threads, header[Header.SCRATCH_SIZE]
        with gil_released(header[Header.RELEASES_GIL] != 0):
            failed = call_function("execute", header + len(Header), slots, *settings, failure)
        with when(is_borrowed):
            call_function("PyList_Append", spares.address, workspace.value, returns=I32)
        with when(size != 0):
            Object(workspace.value).release()
        return_(select(failed != 0, DECLINED, start))


def _define_edge_of() -> None:
    """`edge_of(tensor)`, as `graph.edge_of`, which it leaves the leaves and the views of rewritten tensors to."""
    with define("edge_of", 1) as (address,):
        x, is_current = Object(address), Variable(True)
        with when(~(base := _field(x, "_base")).is_(None)):
            is_current.value = _field(base, "_node").address == _field(x, "_base_node").address
        with when(is_current.value & ~(node := _field(x, "_node")).is_(None)):
            edge = Object.made_by("PyTuple_New", 2)
            edge[0], edge[1] = node.owned(), _field(x, "_output_index").owned()
            return_object(edge)
        with when(is_current.value & _field(x, "_requires_grad").is_(False)):
            return_known(None)
        return_object(Object.known(graph.edge_of).call(x))


def _saved(x: Object, kept: Object, output_index: int | None) -> Object:
    counter = _field(x, "_counter")
    model = graph.Saved.__new__(graph.Saved)
    model.unpack = model.edge = None
    model.output_index = output_index
    return Object.like(model, kept=kept, counter=counter.owned(), version=counter.attribute("version"))


def _define_record(shortcut_class: Any) -> None:
    """`record(shortcut, operands, count, result)`, as `graph.record` for one result and no saved-tensor hooks."""
    with define("record", 4) as (address, first, count, result_address):
        shortcut, operands, result = Object(address), Pointer.at(first, I64), Object(result_address)
        edges, needs = Object.made_by("PyList_New", count), Variable(0)
        for position in loop(count):
            edge = Variable(0)
            for is_tensor in branches(_is_tensor(Object(operands[position]))):
                edge.value = (Object.made_by("edge_of", operands[position]) if is_tensor else _none()).address
            edges.fill_list(position, Object(edge.value))
            needs.value |= (~Object(edge.value).is_(None)).to(I64) << position
        with when(needs.value == 0):  # A view that is older than its base's need for a gradient.
            edges.release()
            return_(address)

        key = Object.of_integer(needs.value)
        found = Object.made_by("PyObject_GetItem", shortcut.slot(shortcut_class, "saves"), key)
        saves, kept, holds_tensors = found.integer(), Object.made_by("PyList_New", count), Variable(False)
        key.release()
        found.release()
        for position in loop(count):
            x = Object(operands[position])
            for is_tensor in branches(_is_tensor(x)):
                if not is_tensor:
                    kept.fill_list(position, x.owned())
                    continue
                for is_saved in branches((saves >> position) & 1 != 0):
                    kept.fill_list(position, _saved(x, x.owned(), None) if is_saved else _field(x, "_type").owned())
                    holds_tensors.value |= is_saved

        types = Object.made_by("PyList_New", 1)
        types.fill_list(0, _field(result, "_type").owned())
        outputs = Variable(types.address)
        for is_saved in branches((saves >> count) & 1 != 0):
            if is_saved:
                shared = {name: _field(result, name).owned() for name in ("_storage", "_counter", "_offset", "_type")}
                outputs.value, holds_tensors.value = Object.made_by("PyList_New", 1).address, True
                Object(outputs.value).fill_list(0, _saved(result, Object.like(model_tensor(), **shared), 0))
            else:
                types.owned()

        model = graph.PrimitiveNode.__new__(graph.PrimitiveNode)
        model.hooks = model.tracing = None
        node = Object.like(
            model,
            edges=edges,
            output_types=types,
            birth=Object.made_by("PyIter_Next", Object.known(graph.clock)),
            primitive=shortcut.slot(shortcut_class, "primitive").owned(),
            operands=kept,
            outputs=Object(outputs.value),
            holds_tensors=Object(
                select(holds_tensors.value, Object.known(True).address, Object.known(False).address)
            ).owned(),
        )
        result.replace_slot(Tensor, "_node", node)
        result.replace_slot(Tensor, "_requires_grad", Object.known(True).owned())
        return_(address)


def _none() -> Object:
    return Object.known(None).owned()


def _define_try_shortcut(shortcut_class: Any) -> None:
    """`try_shortcut(arguments, count, out, sets_base)`, where the first argument is the primitive."""
    with define("try_shortcut", 4) as (first, total, out, sets_base):
        arguments, count, tracked = Pointer.at(first, I64), total - 1, local_array(I64, 1)
        operands = arguments + 1
        key = Object(call_function("call_key", arguments[0], operands, count, out, tracked))
        with when((key.address == 0) | (key.address == DECLINED)):
            return_(key.address)
        stack = Object.known(modes).attribute("stack")
        with when(~stack.is_(EMPTY)):
            logged, entry = Variable(DECLINED), stack.slot(Stack, "native_entry").integer()
            with when((entry != 0) & (out == 0) & ((tracked[0] == 0) | _mode_is("grad", False))):
                tracer = stack.slot(Stack, "tracer").address
                logged.value = call_address(entry, tracer, key.address, operands, count, sets_base)
            key.release()
            stack.release()
            return_(logged.value)
        stack.release()
        found = Variable(call_function("PyDict_GetItem", Object.known(runners.shortcuts).address, key.address))
        for is_known in branches(found.value != 0):
            if is_known:
                Object(found.value).owned()
            else:
                found.value = DECLINED
                with when(out == 0):
                    found.value = call_function("new_shortcut", key.address, arguments[0], operands, count)
        key.release()
        with when((found.value == 0) | (found.value == DECLINED)):
            return_(found.value)
        shortcut = Object(found.value)

        def finish(result: Value | int) -> None:
            shortcut.release()
            return_(result)

        records = Variable(False)
        with when(tracked[0] != 0), when(~_mode_is("grad", False)):
            records.value = ~shortcut.slot(shortcut_class, "saves").is_(None)
            is_single = shortcut.slot(shortcut_class, "is_single").is_(True)
            with when((out != 0) | (records.value & ~is_single) | ~_mode_is("saved_tensor_hooks", None)):
                finish(DECLINED)
        result = Variable(0)
        for is_view in branches(shortcut.slot(shortcut_class, "program").is_(None)):
            if is_view:
                result.value = call_function("run_view", shortcut.address, operands[0], sets_base)
            else:
                result.value = call_function("run_kernel", shortcut.address, operands, count, out)
        with when(records.value & (result.value != 0) & (result.value != DECLINED)):  # noqa: SIM117
            with when(call_function("record", shortcut.address, operands, count, result.value) == 0):
                Object(result.value).release()
                finish(0)
        finish(result.value)


def _define_call_entry(call_class: Any) -> None:
    with define("call_primitive", 4, exported=True) as (address, first, flagged_count, keyword_names):
        call, count, names = Object(address), flagged_count & COUNT_MASK, Object(keyword_names)
        out, is_usual = Variable(0), Variable(count > 0)
        with when(keyword_names != 0):
            is_usual.value &= names.length == 1
            with when(is_usual.value):
                is_usual.value = names[0].is_("out")
                given = Object(Pointer.at(first, I64)[count])
                out.value = select(given.is_(None), 0, given.address)
        with when(is_usual.value):
            sets_base = call.slot(call_class, "sets_base").is_(True).to(I64)
            result = call_function("try_shortcut", first, count, out.value, sets_base)
            with when(result != DECLINED):
                return_(result)
        method = call.slot(call_class, "method")
        return_(call_function("PyObject_Vectorcall", method.address, first, flagged_count, keyword_names))


def _define_key_of() -> None:
    """The builtin `key_of(primitive, operands, out)`."""
    with define("key_of", 3, exported=True) as (_, first, _):
        primitive, operands, out = (Object(Pointer.at(first, I64)[at]) for at in range(3))
        target = select(out.is_(None), 0, out.address)
        key = call_function("call_key", primitive.address, operands.items, operands.length, target, local_array(I64, 1))
        with when(key == DECLINED):
            return_known(None)
        return_(key)


def define_shortcut_entries(call_class: Any, shortcut_class: Any, most_derived: int) -> None:
    """Define `call_primitive`, a vectorcall entry for primitives, and `key_of`, a builtin."""
    define_runtime()
    _define_is_tensor()
    _define_call_key()
    _define_operand_word()
    _define_run_view(shortcut_class)
    _define_run_program()
    _define_run_kernel(shortcut_class, most_derived)
    _define_edge_of()
    _define_record(shortcut_class)
    _define_try_shortcut(shortcut_class)
    _define_call_entry(call_class)
    _define_key_of()
