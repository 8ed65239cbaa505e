"""What a call costs when there is almost nothing to compute."""

import os
import subprocess
import sys
import tempfile

from benchmarks.workload import Workload

TRACE = os.path.join(tempfile.gettempdir(), f"evenflame-{os.getuid()}.trace")


def small_add(t):
    a, b = t.ones(16), t.ones(16)
    return lambda: a + b


def first_result(t):
    command = [sys.executable, "-c", f"import {t.__name__} as t; (t.ones(16) + t.ones(16)).tolist()"]
    return lambda: subprocess.run(command, check=True)


def demo(*options):
    command = [sys.executable, "-m", "evenflame", "run", *options, "-m", "evenflame", "demo"]
    return lambda _: lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


WORKLOADS = [
    Workload("a + b on 16 elements", small_add, target=1 / 3),
    Workload("import and a first result", first_result, target=4),
    Workload("the demo, recorded", demo("--record", TRACE), 1 / 1.3, peers=(), peer_setups={"unrecorded": demo()}),
]
