"""Run a Python program in which `torch` means evenflame."""

from __future__ import annotations

import argparse
import os

from evenflame._cli.programs import add_program_arguments, python_command
from evenflame.compat._alias import pass_to_children


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    command = python_command(arguments)
    pass_to_children()
    # Becoming the interpreter gives the program Python's own tracebacks, signals and exit status.
    os.execv(command[0], command)
