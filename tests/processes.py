"""Run Python in a new process, on this checkout."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


def environment(**variables):
    return {**os.environ, "PYTHONPATH": str(ROOT / "src"), **{name: str(value) for name, value in variables.items()}}


def python(*arguments, cwd=None, status=0, timeout=600, **variables):
    """Check the exit status, and return the finished process. Keywords in capitals are environment variables."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def evenflame(*arguments, **options):
    return python("-m", "evenflame", *arguments, **options)


def output_of(source, **options):
    """What a program prints. It starts with `ef` imported."""
    return python("-c", "import evenflame as ef\n" + textwrap.dedent(source), **options).stdout.strip()
