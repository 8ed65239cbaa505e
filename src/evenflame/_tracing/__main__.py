"""`python -m evenflame._tracing TRACE (-m module | -- script) arguments`: run a program and record it."""

import os
import sys

from evenflame._tracing.programs import run_program
from evenflame._tracing.recorder import start_recording
from evenflame._tracing.saved_files import list_written_files
from evenflame._tracing.variations import Variation, reverse_sets


def main(trace: str, kind: str, program: str, *arguments: str) -> None:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        trace += f".{os.environ.get('RANK', '0')}"
    variation = Variation.from_environment()
    start_recording(trace, variation or Variation())
    if variation:
        list_written_files(trace)
        if variation.reverses_sets:
            reverse_sets()
    run_program(kind, program, arguments)


main(*sys.argv[1:])
