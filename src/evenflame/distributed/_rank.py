"""Run a program as one rank: `python -m evenflame.distributed._rank (-m module | -- script) arguments`.

A rank that fails then ends the job at once. Under mpiexec it joins the job first, so that one which leaves before
`init_process_group` is noticed like any other.
"""

from __future__ import annotations

import atexit
import os
import runpy
import sys

from evenflame.distributed._environment import is_started_by_mpiexec
from evenflame.distributed._job import abort, is_joined, join_launched


def _run(kind: str, program: str) -> None:
    if kind == "-m":
        sys.path.insert(0, os.getcwd())
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, os.path.dirname(os.path.realpath(program)))
        runpy.run_path(os.path.abspath(program), run_name="__main__")


def main() -> None:
    kind, sys.argv = sys.argv[1], sys.argv[2:]
    if pipe := os.environ.pop("EVENFLAME_FAREWELL", None):
        atexit.register(os.write, int(pipe), b".")
    if is_started_by_mpiexec():
        join_launched()
    try:
        _run(kind, sys.argv[0])
    except SystemExit as exit:
        if exit.code not in (None, 0) and is_joined():
            status = exit.code if isinstance(exit.code, int) else 1
            abort(status % 256 or 1, f"exited with status {status}." if status is exit.code else str(exit.code))
        raise
    except BaseException as error:
        trace = error.__traceback__
        while trace and trace.tb_next and trace.tb_frame.f_globals in (globals(), vars(runpy)):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        if is_joined():  # The program has replaced our hook.
            abort(1, f"raised {type(error).__name__}.")
        sys.exit(1)


if __name__ == "__main__":
    main()
