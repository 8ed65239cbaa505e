"""`python -m evenflame._tracing TRACE (-m module | -- script) arguments`: run a program and record it."""

import os
import runpy
import sys

from evenflame._tracing.recorder import start_recording


def main(trace: str, kind: str, program: str, *arguments: str) -> None:
    sys.argv[:] = [program, *arguments]
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        trace += f".{os.environ.get('RANK', '0')}"
    start_recording(trace)
    if kind == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(program))
        runpy.run_path(program, run_name="__main__")


main(*sys.argv[1:])
