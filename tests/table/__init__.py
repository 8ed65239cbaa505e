"""The operator table: every module here lists `CASES`."""

import importlib
import pkgutil
from collections import Counter

CASES = [
    case
    for module in pkgutil.iter_modules(__path__)
    for case in getattr(importlib.import_module(f"{__name__}.{module.name}"), "CASES", ())
]

assert not (repeated := [name for name, count in Counter(case.name for case in CASES).items() if count > 1]), repeated
