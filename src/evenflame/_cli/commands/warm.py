"""Fill the kernel cache for a program, as when building a container image.

The program runs once, with `torch` meaning evenflame. Then the kernels are generated that its operators would need
at other batch sizes and lengths, with other numbers of threads, and on each target.
"""

from __future__ import annotations

import argparse
import os
import sys

from evenflame._cli.programs import add_program_arguments, python_command
from evenflame._codegen.cache import cache_folder
from evenflame._codegen.targets import TARGETS, host_target
from evenflame.compat._alias import pass_to_children


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = f"{', '.join(TARGETS)} or all. Repeat it, or join names by commas. The default is this CPU's"
    parser.add_argument("--target", "--targets", action="append", metavar="NAME", help=text)
    add_program_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    names = [name.strip() for given in arguments.target or [host_target().name] for name in given.split(",")]
    if unknown := [name for name in names if name not in (*TARGETS, "all")]:
        raise ValueError(f"there is no target {unknown[0]!r}. Choose from: {', '.join(TARGETS)}, all.")
    _, *program = python_command(arguments)
    if program[1] == "-":
        raise ValueError("name a script, or a module after -m.")
    folder = cache_folder()
    folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise OSError(f"cannot write to the cache at {folder}.")
    pass_to_children()
    targets = ",".join(TARGETS if "all" in names else dict.fromkeys(names))
    os.execv(sys.executable, [sys.executable, "-m", "evenflame._cli.warming", targets, *program])
