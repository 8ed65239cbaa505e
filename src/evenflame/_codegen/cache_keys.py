"""Cache keys that name a kernel by its Python source and options, so that a hit need not even generate its IR."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import os
import sys
import time
import types
from pathlib import Path
from typing import Any

from evenflame._codegen import cache
from evenflame._codegen.kernel import Specialization
from evenflame._codegen.targets import Target

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_IMPORTED_AT = time.time_ns()
_TRUSTED_MODULES = ("evenflame", "builtins", "_operator")


class _Unnameable(Exception):
    pass


@functools.cache
def _source_stamp() -> str | None:
    """None if the files may not be the code that is running."""
    found = []
    for folder, subfolders, names in os.walk(_PACKAGE):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for path in (f"{folder}/{name}" for name in names if name.endswith(".py")):
            try:
                status = os.stat(path)
            except OSError:
                return None
            # Unlike the time of modification, an installer cannot set this one back.
            found.append((status.st_ctime_ns, status.st_size, path))
    if not found or max(found)[0] > _IMPORTED_AT:
        return None
    # Unpacking a container image changes the files' times, so those only lead to the digest of their contents.
    by_times = hashlib.sha256(f"{sys.version} {sorted(found)}".encode()).hexdigest()[:40]
    if (stamp := cache.read(by_times)) is None:
        try:
            stamp = _digest_of([path for _, _, path in found])
        except OSError:
            return None
        cache.write(by_times, stamp)
    return stamp.hex()


def _digest_of(paths: list[str]) -> bytes:
    digest = hashlib.sha256(repr(sys.version_info).encode())
    for path in sorted(paths):
        source = Path(path).read_bytes()
        digest.update(f"{path.removeprefix(_PACKAGE)} {len(source)}".encode() + source)
    return digest.digest()


def _definition(x: Any) -> str:
    if str(x.__module__).partition(".")[0] not in _TRUSTED_MODULES:
        raise _Unnameable
    return f"{x.__module__}.{x.__qualname__}"


def _parts(x: Any) -> list[Any]:
    if isinstance(x, (tuple, list)):
        return list(x)
    if isinstance(x, types.FunctionType):
        closed_over = [cell.cell_contents for cell in x.__closure__ or ()]
        defaults = x.__defaults__, list((x.__kwdefaults__ or {}).items())
        return [_definition(x), x.__code__, closed_over, defaults]
    if isinstance(x, types.CodeType):
        # Enough to tell apart the lambdas on one line, since the stamp covers the source itself.
        return [x.co_firstlineno, x.co_code, x.co_names, [str(c) for c in x.co_consts if type(c) is not type(x)]]
    if isinstance(x, types.MethodType):
        return [x.__func__, x.__self__]
    if dataclasses.is_dataclass(x):
        return [getattr(x, field.name) for field in dataclasses.fields(x)]
    if "__reduce__" in vars(type(x)) and isinstance(name := x.__reduce__(), str):
        return [name]  # A global that pickles by its name, as a dtype does.
    raise _Unnameable


def _spelling(x: Any, known: dict[int, tuple[Any, str]]) -> str:
    """`known` has what is spelled so far, by identity. A signature names the same few types hundreds of times."""
    if x is None or type(x) in (bool, int, float, str, bytes):
        return repr(x)
    if id(x) in known:
        return known[id(x)][1]
    if isinstance(x, enum.Enum):
        text = f"{_definition(type(x))}.{x.name}"
    elif isinstance(x, type) or (isinstance(x, types.BuiltinFunctionType) and x.__module__):
        text = _definition(x)
    else:
        is_partial = type(x) is functools.partial
        name = "partial" if is_partial else "" if type(x) is tuple else _definition(type(x))
        parts = [x.func, x.args, list(x.keywords.items())] if is_partial else _parts(x)
        text = f"{name}({' '.join([_spelling(part, known) for part in parts])})"
    known[id(x)] = x, text  # Holding it keeps its id from being used again.
    return text


def source_key(code: Specialization, target: Target) -> str | None:
    """Text that is equal only for kernels with equal IR, or None if this one holds something that cannot be named."""
    if (stamp := _source_stamp()) is None:
        return None
    try:
        return f"{stamp} {_spelling((code, target), {})}"
    except (_Unnameable, RecursionError):
        return None
