"""Turn LLVM IR into object code, and object code into addresses in this process."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Mapping, Sequence
from typing import TypeVar

import llvmlite

from evenflame._codegen import cache, elf
from evenflame._codegen.cache_keys import source_key
from evenflame._codegen.kernel import ENTRY, Specialization
from evenflame._codegen.llvm_thread import run_in_llvm_thread
from evenflame._codegen.targets import Target

PASSES = ("sroa", "instruction_combine", "simplify_cfg")
"""Kernels arrive vectorised and unrolled, so a few passes do: LLVM's full pipeline only costs time."""

_Owner = TypeVar("_Owner")
_libraries: dict[str, list[int]] = {}
_kernels: dict[tuple[Specialization, Target], int] = {}
kernel_names: dict[int, str] = {}
"""By address."""


def keep_forever(owner: _Owner) -> _Owner:
    """Leak a reference: workers still run in this code and memory while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return owner


def _key(source: str, target: Target) -> str:
    return hashlib.sha256(f"{llvmlite.__version__} {PASSES} {target}\n{source}".encode()).hexdigest()[:40]


def _compile(source: str, target: Target) -> bytes:
    from evenflame._codegen import llvm_backend

    return llvm_backend.compile_module(source, target, PASSES)


def object_code(source: str, target: Target) -> bytes:
    key = _key(source, target)
    code = cache.read(key)
    if code is None:
        code = run_in_llvm_thread(_compile, source, target)
        cache.write(key, code)
    return code


def _link_with_llvm(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> tuple[object, list[int]]:
    from evenflame._codegen import llvm_backend

    return keep_forever(llvm_backend.link(code, exports, imports))


def _link(key: str, code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> list[int]:
    if key not in _libraries:
        linked = elf.link(code, exports, imports) or run_in_llvm_thread(_link_with_llvm, code, exports, imports)
        _, addresses = keep_forever(linked)
        _libraries.setdefault(key, addresses)
    return _libraries[key]


def load(source: str, target: Target, exports: Sequence[str], imports: Mapping[str, int]) -> list[int]:
    """Link `source` into this process for good, and return the addresses of `exports`."""
    return _link(_key(source, target), object_code(source, target), exports, imports)


def kernel_object(code: Specialization, target: Target) -> tuple[str, bytes]:
    """The cache holds machine code under its IR's key, and that key under the kernel's `source_key`."""
    alias = (text := source_key(code, target)) and _key(text, target)
    if alias and (key := (cache.read(alias) or b"").decode()) and (found := cache.read(key)):
        return key, found
    source = code.source(target)
    key, found = _key(source, target), object_code(source, target)
    if alias:
        cache.write(alias, key.encode())
    return key, found


def kernel_address(code: Specialization, target: Target) -> int:
    if (address := _kernels.get((code, target))) is None:
        (address,) = _link(*kernel_object(code, target), [ENTRY], {})
        kernel_names[address] = code.name
        _kernels[code, target] = address
    return address
