"""Generated code that makes the shortcut for a size that has not been met, as `Family.draft` and `Shortcut` would."""

from __future__ import annotations

from evenflame._codegen.bytecode import define_interpreter
from evenflame._codegen.control import Variable, branches, loop, return_, when
from evenflame._codegen.cpython import Object
from evenflame._codegen.pointers import Pointer, local_array
from evenflame._codegen.scalars import I32, I64
from evenflame._codegen.system import call_function, define
from evenflame._codegen.values import Value
from evenflame._core.drafts import Output, Variant, Variants
from evenflame._core.execution import runners
from evenflame._core.runner_cache import MOST_SHORTCUTS
from evenflame._core.shortcut_entry import DECLINED
from evenflame._core.shortcuts import MOST_REGISTERS, Shortcut, Template
from evenflame._core.tensor import Tensor
from evenflame._core.type_entry import tuple_of
from evenflame._core.types import CPU, TensorType, make_type

_MOST_OPERANDS = 16
_MOST_NUMBERS = 256


def _of_type(type: Object, name: str) -> Object:
    """Borrowed, since a type never lets go of an attribute."""
    found = type.attribute(name)
    found.release()
    return found


def _type_of(operands: Pointer, position: Value) -> Object:
    return Object(operands[position]).slot(Tensor, "_type")


def _find_template(primitive: Value, operands: Pointer, count: Value, numbers: Pointer) -> Object:
    """Borrowed. The operands' sizes and strides are put in `numbers`. See `shortcuts._template_key`."""
    key, used = local_array(I64, 1 + 2 * _MOST_OPERANDS), Variable(0)
    key[0] = primitive
    for position in loop(count):
        x, kind = Object(operands[position]), key + (1 + 2 * position)
        kind[0], kind[1] = x.type.address, -1
        with when(call_function("is_tensor", x.address) != 0):
            type = _type_of(operands, position)
            with when(~type.type.is_(TensorType)):
                return_(DECLINED)
            shape = _of_type(type, "shape")
            is_plain = _of_type(type, "place").is_(CPU) & _of_type(type, "is_number").is_(False)
            with when(~is_plain | (used.value + 2 * shape.length > _MOST_NUMBERS)):
                return_(DECLINED)
            kind[0], kind[1] = _of_type(type, "dtype").address, shape.length
            for sizes in (shape, _of_type(type, "strides")):
                for _, size in sizes.enumerated():
                    numbers[used.value] = size.integer()
                    used.value += 1
    spelling = Object.made_by("PyBytes_FromStringAndSize", key, 8 + 16 * count)
    template = Object(call_function("PyDict_GetItem", Object.known(runners.templates).address, spelling.address))
    spelling.release()
    with when(template.address == 0):
        return_(DECLINED)
    return template


def _outputs(variant: Object, operands: Pointer, geometry: Pointer) -> Object:
    """As `Shortcut.outputs`."""
    listed, used = variant.field(Variant, "outputs"), Variable(0)
    outputs = Object.made_by("PyTuple_New", listed.length)
    for position, output in listed.enumerated():
        same_as, ndim, type = *(output.field(Output, name).integer() for name in ("same_as", "ndim")), Variable(0)
        for is_new in branches(same_as < 0):
            if is_new:
                shape, strides = tuple_of(geometry + used.value, ndim), tuple_of(geometry + (used.value + ndim), ndim)
                arguments = output.field(Output, "dtype"), shape, strides, Object.known(CPU)
                type.value = Object.known(make_type).try_call(*arguments)
                shape.release()
                strides.release()
                used.value += 2 * ndim
            else:
                type.value = _type_of(operands, same_as).owned().address
        with when(type.value == 0):
            outputs.release()
            return_(0)
        entry = Object.made_by("PyTuple_New", 3)
        entry[0], entry[1] = Object(type.value), Object(type.value).attribute("extent")
        entry[2] = Object.known(0).owned()
        outputs[position] = entry
    return outputs


def _types(operands: Pointer, count: Value) -> Object:
    """What keeps the addresses in a shortcut's key from being given to other objects."""
    types = Object.made_by("PyTuple_New", count)
    for position in loop(count):
        for is_tensor in branches(call_function("is_tensor", operands[position]) != 0):
            types[position] = (_type_of(operands, position) if is_tensor else Object.known(None)).owned()
    return types


def _shortcut_from(template: Object, operands: Pointer, count: Value, inputs: Pointer) -> None:
    variants, registers = template.slot(Template, "variants"), local_array(I64, MOST_REGISTERS)
    listed, most_words = variants.field(Variants, "listed"), variants.field(Variants, "most_words").integer()
    memory = Object.made_by("PyBytes_FromStringAndSize", 0, 8 * most_words)
    words = Pointer.at(call_function("PyBytes_AsString", memory.address), I64)
    inputs[0], routines = words.address, template.slot(Template, "routines").integer()
    found = call_function("first_that_holds", routines, listed.length, inputs, registers)
    with when((found < 0) | (registers[0] <= 0)):  # A call that is so long is worth a plan at once.
        memory.release()
        return_(DECLINED)
    variant = listed[found]
    word_count = variant.field(Variant, "word_count").integer()
    for at in loop(word_count):
        words[at] = registers[at]
    program = Object.made_by("PyTuple_New", 2)
    program[0], program[1] = memory, variant.owned()
    model = template.slot(Template, "model")
    own = {
        "outputs": _outputs(variant, operands, registers + word_count),
        "types": _types(operands, count),
        "program": program,
        "header": Object.of_integer((words + 1).address),
        "derived": template.slot(Template, "derived")[found].owned(),
    }
    shared = {name: model.slot(Shortcut, name).owned() for name in Shortcut.__slots__ if name not in own}
    return_(Object.like(Shortcut.__new__(Shortcut), **own, **shared).address)


def define_new_shortcut() -> None:
    """Define `new_shortcut(key, primitive, operands, count)`. It returns one that is owned, `DECLINED`, or 0."""
    define_interpreter()
    with define("shortcut_from", 4) as (address, first, count, numbers):
        _shortcut_from(Object(address), Pointer.at(first, I64), count, Pointer.at(numbers, I64))
    with define("new_shortcut", 4) as (key, primitive, first, count):
        known, inputs = Object.known(runners.shortcuts), local_array(I64, 1 + _MOST_NUMBERS)
        with when((count > _MOST_OPERANDS) | (call_function("PyDict_Size", known.address) >= MOST_SHORTCUTS)):
            return_(DECLINED)
        template = _find_template(primitive, Pointer.at(first, I64), count, inputs + 1).owned()
        shortcut = Object(call_function("shortcut_from", template.address, first, count, inputs))
        template.release()
        with when((shortcut.address != 0) & (shortcut.address != DECLINED)):  # noqa: SIM117
            with when(call_function("PyDict_SetItem", known.address, key, shortcut.address, returns=I32) != 0):
                shortcut.release()
                return_(0)
        return_(shortcut.address)
