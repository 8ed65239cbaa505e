"""Run the programs in `programs` on several ranks."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SECONDS = 900


def environment(**variables):
    paths = os.pathsep.join([str(ROOT / "src"), str(ROOT)])
    return os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"} | {name: str(x) for name, x in variables.items()}


def start(*arguments, **variables):
    return subprocess.run(
        [*map(str, arguments)],
        env=environment(**variables),
        capture_output=True,
        stdin=subprocess.DEVNULL,
        text=True,
        timeout=_SECONDS,
    )


def launch(ranks, program, *arguments):
    module = f"tests.distributed.programs.{program}"
    return start(sys.executable, "-m", "evenflame", "run", "--nproc", ranks, "-m", module, *arguments)


def lines_from(ranks, program, *arguments):
    job = launch(ranks, program, *arguments)
    assert job.returncode == 0, job.stdout[-3000:] + job.stderr[-6000:]
    return job.stdout.splitlines()


def assert_checks_pass(ranks, program):
    *passed, last = lines_from(ranks, program)
    assert passed and last == "done"
