"""Published models, unchanged and eager, with their real weights."""

import functools
import json
import os
import subprocess
import sys

from benchmarks.scripts import hub_models
from benchmarks.workload import Workload


@functools.cache
def server(t):
    launcher = ["-m", "evenflame", "run"] if t.__name__ == "evenflame" else []
    threads = dict.fromkeys(["OMP_NUM_THREADS", "EVENFLAME_NUM_THREADS"], str(t.get_num_threads()))
    command, pipe = [sys.executable, *launcher, hub_models.__file__], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | threads)


def timing(name, t):
    def call():
        print(name, file=server(t).stdin, flush=True)
        reply = json.loads(server(t).stdout.readline())
        return {**reply, "output": t.tensor(reply["output"])}

    return call


WORKLOADS = [
    Workload(f"{name.partition('/')[2]}, eager", functools.partial(timing, name), 1.1, self_timed=True)
    for name in hub_models.MODELS
]
