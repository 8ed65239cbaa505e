"""Saved graphs name primitives and their fields, so the released names must go on meaning something."""

import dataclasses
import json
from pathlib import Path

import pytest

from evenflame._compiler.export import operator_names
from evenflame._core.primitive import Primitive

RELEASED = json.loads((Path(__file__).parents[1] / "fixtures" / "operator_names.json").read_text())


def fields_and_required(cls):
    if not dataclasses.is_dataclass(cls):
        return set(cls._fields), set(cls._fields) - set(cls._field_defaults)
    fields = [x for x in dataclasses.fields(cls) if x.init]
    return {x.name for x in fields}, {x.name for x in fields if x.default is x.default_factory is dataclasses.MISSING}


def test_released_names_and_fields_still_load():
    registry = operator_names.registry()
    assert not RELEASED.keys() - registry.keys(), "a renamed primitive must set saved_name to its old name"
    for name, released in RELEASED.items():
        fields, required = fields_and_required(registry[name])
        assert required <= set(released.split()) <= fields, name


def test_every_version_1_class_maps_onto_a_released_name():
    scan, layer = (operator_names.name_in_version_1("Recurrence", [field]) for field in ("dim", "mode"))
    assert {*operator_names._VERSION_1.values(), scan, layer} <= RELEASED.keys()
    assert (RELEASED[scan], RELEASED[layer].split()[0]) == ("dim", "mode")


def test_two_primitives_cannot_share_a_name():
    @dataclasses.dataclass(frozen=True)
    class Concat(Primitive):
        pass

    Concat.__module__ = "evenflame._ops.elsewhere"
    try:
        with pytest.raises(RuntimeError, match="both be saved as 'concat'"):
            operator_names.registry()
    finally:
        Concat.__module__ = __name__
