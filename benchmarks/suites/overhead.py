"""What a call costs when there is almost nothing to compute."""

import subprocess
import sys

from benchmarks.workload import Workload


def small_add(t):
    a, b = t.ones(16), t.ones(16)
    return lambda: a + b


def first_result(t):
    command = [sys.executable, "-c", f"import {t.__name__} as t; (t.ones(16) + t.ones(16)).tolist()"]
    return lambda: subprocess.run(command, check=True)


WORKLOADS = [
    Workload("a + b on 16 elements", small_add, target=1 / 3),
    Workload("import and a first result", first_result, target=4),
]
