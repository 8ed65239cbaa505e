"""Run a Python program in which `torch` means evenflame."""

from __future__ import annotations

import argparse
import importlib.util
import os
from pathlib import Path

from evenflame._cli.programs import add_program_arguments, python_command
from evenflame.compat._alias import pass_to_children
from evenflame.distributed._environment import launched_seat
from evenflame.distributed._launch import as_rank, launch
from evenflame.onnx._runtime import alias_in_children


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nproc", type=int, metavar="N", help="start N ranks on this machine, as torchrun does")
    parser.add_argument("--record", type=Path, metavar="FILE", help="write a trace of every result, for `diff`")
    parser.add_argument("--onnxruntime", action="store_true", help="make `import onnxruntime` mean evenflame too")
    add_program_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    command = python_command(arguments, arguments.record)
    pass_to_children()
    if arguments.onnxruntime:
        alias_in_children()
    if arguments.nproc is not None:
        launch(arguments.nproc, command)
    if (seat := launched_seat()).size > 1 and importlib.util.find_spec("mpi4py"):
        seat.export()
        command = as_rank(command)
    # Becoming the interpreter gives the program Python's own tracebacks, signals and exit status.
    os.execv(command[0], command)
