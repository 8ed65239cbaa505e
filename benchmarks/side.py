"""One framework's process: it answers each workload's name on its input with a timing on its output."""

import importlib
import json
import statistics
import sys
import time
from pathlib import Path

from benchmarks.workload import all_workloads

SECONDS_PER_ROUND = 0.15
FEWEST_CALLS = 3


def build(workload, side, threads):
    if side in workload.peer_setups:
        return workload.peer_setups[side](threads)
    framework = importlib.import_module(side)
    framework.set_num_threads(threads)
    framework.manual_seed(0)
    return workload.setup(framework)


def seconds_for(call, repeats):
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - started) / repeats


def median_seconds(call):
    call()
    # Short calls are timed in batches of a millisecond, so that the clock's own cost does not count.
    repeats = max(1, int(1e-3 / seconds_for(call, 1)))
    samples, deadline = [], time.perf_counter() + SECONDS_PER_ROUND
    while len(samples) < FEWEST_CALLS or time.perf_counter() < deadline:
        samples.append(seconds_for(call, repeats))
    return statistics.median(samples)


def peak_bytes():
    """The most memory that this process has held, libraries included."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def main(side, threads):
    workloads, replies, built, call = all_workloads(), sys.stdout, None, None
    sys.stdout = sys.stderr
    for line in sys.stdin:
        if (name := line.strip()) != built:
            call = None
            built, call = name, build(workloads[name], side, int(threads))
            call()
        print(json.dumps({"seconds": median_seconds(call), "peak": peak_bytes()}), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
