"""Run the user's program in this interpreter, as `python` would."""

import os
import runpy
import sys
from collections.abc import Sequence


def run_program(kind: str, program: str, arguments: Sequence[str]) -> None:
    """`kind` is "-m" for a module, and "--" for a script."""
    sys.argv[:] = [program, *arguments]
    if kind == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(program))
        runpy.run_path(program, run_name="__main__")
