"""Generated code that finds or makes a `TensorType`. Every call on a new shape needs one or two."""

from __future__ import annotations

import weakref

from evenflame._codegen.control import Variable, branches, loop, return_, when
from evenflame._codegen.cpython import Object, return_object
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.values import Value, maximum, select
from evenflame._core.operator_entry import COUNT_MASK
from evenflame._core.types import Size, TensorType, known_types, make_type

_MOST_DIMS = 16
_LARGEST_SIZE, _LARGEST_STEP = 1 << 26, 1 << 31
"""Within these, no sum of products overflows. Larger tensors do not notice the time that Python takes."""


def tuple_of(numbers: Pointer, count: Value) -> Object:
    made = Object.made_by("PyTuple_New", count)
    for at in loop(count):
        made[at] = Object.of_integer(numbers[at])
    return made


def _integer_attribute(x: Object, name: str) -> Value:
    found = x.attribute(name)
    number = found.integer()
    found.release()
    return number


def _read_numbers(given: Object, numbers: Pointer, largest: int, is_usual: Variable) -> None:
    for at, x in given.enumerated():
        is_usual.value &= x.type.is_(int)
        with when(is_usual.value):
            numbers[at], fits = x.signed()
            is_usual.value = fits & (numbers[at] >= 0) & (numbers[at] <= largest)


def _return_if_known(key: Object, *owned: Object) -> None:
    reference = Object(call_function("PyDict_GetItem", Object.known(known_types.references).address, key.address))
    with when(reference.address != 0):
        known = reference.call()
        with when(~known.is_(None)):
            for x in (key, *owned):
                x.release()
            return_object(known)
        known.release()


def _new_type(key: Object, sizes: Pointer, steps: Pointer, usual_steps: Pointer) -> Object:
    """As `TensorType.__init__`."""
    ndim, numel, last, is_contiguous = key[1].length, Variable(1), Variable(0), Variable(True)
    for at in loop(ndim):
        numel.value *= sizes[at]
        last.value += (sizes[at] - 1) * steps[at]
        is_contiguous.value &= (steps[at] == usual_steps[at]) | (sizes[at] == 1)
    is_empty = numel.value == 0
    extent = select(is_empty, 0, (last.value + 1) * _integer_attribute(key[0], "itemsize"))
    truths = Object.known(True).address, Object.known(False).address
    made = Object.known(object.__new__).call(Object.known(TensorType))
    attributes = {
        **{name: key[at].owned() for at, name in enumerate(("dtype", "shape", "strides", "place"))},
        "is_number": Object.known(False).owned(),
        "ndim": Object.of_integer(ndim),
        "numel": Object.of_integer(numel.value),
        "extent": Object.of_integer(extent),
        "is_contiguous": Object(select(is_contiguous.value | is_empty, *truths)).owned(),
    }
    for name, value in attributes.items():
        status = call_function("PyObject_SetAttr", made.address, Object.known(name).address, value.address, returns=I32)
        value.release()
        with when(status != 0):
            return_(0)
    return made


def define_type_entry() -> None:
    """Define `make_type`, a vectorcall entry for the object of that name. It leaves all but plain sizes to Python."""
    with define("make_type", 4, exported=True) as (_, first, flagged_count, keyword_names):
        dtype, shape, strides, place = (Object(Pointer.at(first, I64)[at]) for at in range(4))
        sizes, steps, usual_steps = (local_array(I64, _MOST_DIMS) for _ in range(3))
        references = Object.known(known_types.references)

        is_usual = Variable((flagged_count & COUNT_MASK == 4) & shape.is_instance(tuple))
        with when(is_usual.value):
            is_usual.value = (shape.length <= _MOST_DIMS) & (strides.is_(None) | strides.type.is_(tuple))
        with when(is_usual.value):
            _read_numbers(shape, sizes, _LARGEST_SIZE, is_usual)
        step = Variable(1)
        for done in loop(select(is_usual.value, shape.length, 0)):
            at = shape.length - 1 - done
            steps[at] = usual_steps[at] = step.value
            step.value *= maximum(sizes[at], 1)
            is_usual.value &= step.value <= _LARGEST_STEP
        with when(is_usual.value & ~strides.is_(None)):
            is_usual.value = strides.length == shape.length
            with when(is_usual.value):
                _read_numbers(strides, steps, _LARGEST_STEP, is_usual)
        needs_sweeping = call_function("PyDict_Size", references.address) >= _integer_attribute(
            Object.known(known_types), "sweep_at"
        )
        with when(~is_usual.value | needs_sweeping):
            plain = Object.known(type(make_type).__call__)
            return_(call_function("PyObject_Vectorcall", plain.address, first, flagged_count, keyword_names))

        key = Object.made_by("PyTuple_New", 4)
        key[0], key[3] = dtype.owned(), place.owned()
        for is_given in branches(~strides.is_(None)):
            key[2] = strides.owned() if is_given else tuple_of(steps, shape.length)
        key[1] = Object.known(Size).call(shape)
        _return_if_known(key)
        made = _new_type(key, sizes, steps, usual_steps)
        reference = Object.known(weakref.ref).call(made)
        # Allocating may have collected garbage, and so let another thread make this type. From here on none can run.
        _return_if_known(key, made, reference)
        status = call_function("PyDict_SetItem", references.address, key.address, reference.address, returns=I32)
        key.release()
        reference.release()
        with when(status != 0):
            made.release()
            return_(0)
        return_object(made)
