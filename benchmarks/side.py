"""One framework's process: it answers each workload's name on its input with a measurement on its output."""

import contextlib
import importlib
import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import same_inputs
from benchmarks.workload import CHANNELS_LAST, all_workloads

SECONDS_PER_ROUND = 0.1
FEWEST_CALLS = 2
SAMPLED_ELEMENTS = 256


def build(workload, side, threads):
    same_inputs.channels_last, side = side.endswith(CHANNELS_LAST), side.removesuffix(CHANNELS_LAST)
    if side in workload.peer_setups:
        return workload.peer_setups[side](threads)
    framework = importlib.import_module(side)
    framework.set_num_threads(threads)
    framework.manual_seed(0)
    with contextlib.nullcontext() if workload.self_timed else same_inputs.shared_randomness(framework):
        return workload.setup(framework)


def sample_of(output):
    """Some evenly spaced elements of each array in `output`."""
    if isinstance(output, (tuple, list, dict)):
        return [part for item in (output.values() if isinstance(output, dict) else output) for part in sample_of(item)]
    if hasattr(output, "detach"):
        output = output.detach().numpy()
    if not isinstance(output, (np.ndarray, np.number, float, int)):
        return []
    array = np.asarray(output)
    return [array.flat[np.linspace(0, array.size - 1, min(array.size, SAMPLED_ELEMENTS)).astype(int)].tolist()]


def seconds_for(call, repeats):
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - started) / repeats


def median_seconds(call):
    # Short calls are timed in batches of a millisecond, so that the clock's own cost does not count.
    repeats = max(1, int(1e-3 / (first := seconds_for(call, 1))))
    # The first call after another side's turn finds cold caches, which only a long call does not feel.
    samples, deadline = [first] if first > SECONDS_PER_ROUND else [], time.perf_counter() + SECONDS_PER_ROUND
    while len(samples) < FEWEST_CALLS or time.perf_counter() < deadline:
        samples.append(seconds_for(call, repeats))
    return statistics.median(samples)


def peak_bytes():
    """The most memory that this process has held, libraries included."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def main(side, threads):
    # Libraries print to the descriptor itself, so replies go through a copy of it.
    workloads, replies, built, call = all_workloads(), os.fdopen(os.dup(1), "w"), None, None
    os.dup2(2, 1)
    for line in sys.stdin:
        workload, reply = workloads[line.strip()], {}
        if workload is not built:
            call = None
            built, call = workload, build(workload, side, int(threads))
            if not workload.self_timed:
                reply["output"] = sample_of(call())
                call()  # Weights are packed for good, and graphs compiled, on the second call.
        if workload.self_timed:
            reply = call()
            reply["output"] = sample_of(reply.get("output"))
        else:
            reply["seconds"] = median_seconds(call)
        print(json.dumps({"peak": peak_bytes(), **reply}), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
