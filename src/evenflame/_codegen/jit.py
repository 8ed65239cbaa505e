"""Turn LLVM IR into object code, and object code into addresses in this process."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import llvmlite.binding as llvm

from evenflame._codegen import cache
from evenflame._codegen.cache_keys import source_key
from evenflame._codegen.kernel import ENTRY, Specialization
from evenflame._codegen.llvm_thread import run_in_llvm_thread
from evenflame._codegen.platforms import require_executable_memory
from evenflame._codegen.targets import Target, host_architecture, host_target

_PASSES = ("sroa", "instruction_combine", "simplify_cfg")

_Owner = TypeVar("_Owner")
_libraries: dict[str, Any] = {}
_kernels: dict[tuple[Specialization, Target], int] = {}


def keep_forever(owner: _Owner) -> _Owner:
    """Leak a reference: workers still run in this code and memory while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return owner


@functools.cache
def target_machine(target: Target) -> Any:
    if target.architecture == host_architecture():
        # Registering every architecture brings 9 MiB more of LLVM into memory.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    features = ",".join(f"+{name}" for name in target.features)
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small")


def optimized(source: str, target: Target) -> Any:
    """Kernels arrive vectorised and unrolled, so a few passes do: LLVM's full pipeline only costs time."""
    machine = target_machine(target)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def _key(source: str, target: Target) -> str:
    return hashlib.sha256(f"{llvm.llvm_version_info} {_PASSES} {target}\n{source}".encode()).hexdigest()[:40]


def _compile(source: str, target: Target) -> bytes:
    return bytes(target_machine(target).emit_object(optimized(source, target)))


def object_code(source: str, target: Target) -> bytes:
    key = _key(source, target)
    code = cache.read(key)
    if code is None:
        code = run_in_llvm_thread(_compile, source, target)
        cache.write(key, code)
    return code


@functools.cache
def _engine() -> Any:
    require_executable_memory()
    # JITLink reports a bad object or a missing symbol, where the older linker kills the process.
    machine = target_machine(host_target())
    return keep_forever(llvm.create_lljit_compiler(machine, use_jit_link=True, suppress_errors=True))


def _link(key: str, code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> list[int]:
    if key not in _libraries:
        builder = llvm.JITLibraryBuilder().add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        _libraries[key] = keep_forever(builder.link(_engine(), f"{key}.{os.urandom(4).hex()}"))
    return [_libraries[key][name] for name in exports]


def load(source: str, target: Target, exports: Sequence[str], imports: Mapping[str, int]) -> list[int]:
    """Link `source` into this process for good, and return the addresses of `exports`."""
    return run_in_llvm_thread(_link, _key(source, target), object_code(source, target), exports, imports)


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
        address = _kernels[code, target] = run_in_llvm_thread(_link, *kernel_object(code, target), [ENTRY], {})[0]
    return address
