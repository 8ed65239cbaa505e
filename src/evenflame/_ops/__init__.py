"""Primitives and the operators made of them, one family to a module. Importing this fills the operator table."""

import gc
import importlib
import pkgutil

# These modules make no garbage, and the collector's passes over what they do make took a sixth of the import.
_was_collecting = gc.isenabled()
gc.disable()
try:
    import evenflame._core.differentiate

    for _family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{_family.name}")
finally:
    if _was_collecting:
        gc.enable()
