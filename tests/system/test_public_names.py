"""What is public is listed, so that nothing becomes a commitment by accident."""

import importlib
import importlib.util
import inspect
from pathlib import Path

import pytest

import evenflame as ef


def public_modules():
    root = Path(ef.__file__).parent
    for file in sorted(root.rglob("*.py")):
        parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"]
        is_installed = "tensorboard" not in parts or importlib.util.find_spec("tensorboard")
        if is_installed and not any(part.startswith("_") for part in parts):
            yield importlib.import_module(".".join(["evenflame", *parts]))


def test_every_public_module_lists_names_that_exist():
    modules = list(public_modules())
    assert ef.nn.functional in modules
    assert [module.__name__ for module in modules if "__all__" not in vars(module)] == []
    assert [(module.__name__, name) for module in modules for name in module.__all__ if not hasattr(module, name)] == []


def test_a_star_import_brings_late_names_and_hides_no_standard_module():
    names = {}
    exec("from evenflame import *", names)
    assert (names["zeros"], names["save"]) == (ef.zeros, ef.save)
    assert names.keys().isdisjoint({"random", "signal", "multiprocessing"})


@pytest.mark.peers
def test_the_top_level_adds_only_two_names_to_pytorchs(torch):
    assert {name for name in ef.__all__ if not hasattr(torch, name)} == {"digest", "numerics_version"}


def test_reading_every_attribute_runs_no_command():
    assert "__main__" not in dict(inspect.getmembers(ef))
