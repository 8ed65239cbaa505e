"""The user's program on a command line: a script or `-m module`, and its own arguments."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module, as for python -m")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script or module, and then its arguments")


def python_command(arguments: argparse.Namespace, record: Path | None = None) -> list[str]:
    """The command that runs the program in a new interpreter, and perhaps writes its trace to `record`."""
    program = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not program:
        raise ValueError("name a script, or a module after -m.")
    if record and (record.is_dir() or not os.access(record.parent, os.W_OK)):
        raise OSError(f"cannot write a trace to {record}.")
    python = [sys.executable, "-m", "evenflame._tracing", str(record)] if record else [sys.executable]
    if arguments.is_module:
        return [*python, "-m", *program]
    if (record or program[0] != "-") and not os.path.exists(program[0]):
        raise FileNotFoundError(f"there is no script at {program[0]!r}.")
    return [*python, "--", *program]
