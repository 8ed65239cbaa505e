"""`python -m evenflame._tracing TRACE (-m module | -- script) arguments`: run a program and record it."""

import os
import sys

from evenflame._tracing.programs import run_program
from evenflame._tracing.recorder import start_recording


def main(trace: str, kind: str, program: str, *arguments: str) -> None:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        trace += f".{os.environ.get('RANK', '0')}"
    start_recording(trace)
    run_program(kind, program, arguments)


main(*sys.argv[1:])
