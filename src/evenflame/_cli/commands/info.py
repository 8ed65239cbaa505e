"""Print the versions, and the target, threads and cache that this process would use."""

from __future__ import annotations

import argparse

from evenflame._codegen.cache import cache_folder
from evenflame._codegen.targets import host_target, supported_targets
from evenflame._codegen.threads import get_num_threads, usable_cores
from evenflame._version import __version__, numerics_version


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    import llvmlite.binding as llvm  # Every command imports this module, and most need no LLVM.

    facts = {
        "version": __version__,
        "numerics version": numerics_version,
        "target": f"{host_target().name} (this CPU runs {', '.join(target.name for target in supported_targets())})",
        "threads": f"{get_num_threads()} ({usable_cores()} usable cores)",
        "cache": cache_folder(),
        "LLVM": ".".join(map(str, llvm.llvm_version_info)),
    }
    for name, value in facts.items():
        print(f"{name + ':':<18}{value}")
    return 0
