"""Primitives and the operators made of them, one family to a module. Importing this fills the operator table."""

import importlib
import pkgutil

import evenflame._core.differentiate

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
