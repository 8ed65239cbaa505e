"""All that LLVM does for us. Importing it maps about 45 MiB, so a process does that only when it needs LLVM."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm

from evenflame._codegen.platforms import executable_copy
from evenflame._codegen.targets import Target, host_architecture, host_target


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


def optimized(source: str, target: Target, pass_names: Sequence[str]) -> Any:
    machine = target_machine(target)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    for name in pass_names:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def compile_module(source: str, target: Target, pass_names: Sequence[str]) -> bytes:
    """The object code of a module of IR."""
    return bytes(target_machine(target).emit_object(optimized(source, target, pass_names)))


@functools.cache
def _engine() -> Any:
    executable_copy(bytes(1))  # The linker will need this to work, and aborts the process if it does not.
    # JITLink reports a bad object or a missing symbol, where the older linker kills the process.
    return llvm.create_lljit_compiler(target_machine(host_target()), use_jit_link=True, suppress_errors=True)


def link(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> tuple[object, list[int]]:
    """Link an object of any format. The addresses of `exports` hold for as long as the first result lives."""
    builder = llvm.JITLibraryBuilder().add_object_img(code)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    library = builder.link(_engine(), os.urandom(16).hex())
    return (_engine(), library), [library[name] for name in exports]
