"""Time one workload on all of its sides, in turns."""

import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

from benchmarks import limits
from benchmarks.workload import CHANNELS_LAST
from evenflame._codegen.targets import supported_targets

THREAD_VARIABLES = ("EVENFLAME_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
HELD_TO_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO reads this too.
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
CANNOT_BE_HELD = ("onnxruntime", "onnx runtime")
SECONDS_FOR_THREADS_TO_SLEEP = 0.03


class Sides:
    """A process for each framework, started when it is first needed."""

    def __init__(self, target, threads, without=()):
        self.target, self.threads, self.without, self.processes = target, threads, without, {}
        self.held_back = target != supported_targets()[0].name
        self.environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads)) | {"EVENFLAME_ISA": target}
        self.environment |= HELD_TO_AVX2 if self.held_back else {}

    def of(self, workload):
        wanted = (side for side in workload.sides if side.removesuffix(CHANNELS_LAST) not in self.without)
        return [side for side in wanted if not (self.held_back and side.lower().startswith(CANNOT_BE_HELD))]

    def measure(self, side, name):
        if side not in self.processes:
            command, pipe = [sys.executable, "-m", "benchmarks.side", side, str(self.threads)], subprocess.PIPE
            self.processes[side] = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=self.environment)
        process = self.processes[side]
        print(name, file=process.stdin, flush=True)
        if not (reply := process.stdout.readline()):
            raise RuntimeError(f"{side} failed on {name}")
        if self.threads > 1:
            # Its threads may still be spinning. OpenBLAS's do for longest.
            time.sleep(SECONDS_FOR_THREADS_TO_SLEEP * (5 if side == "numpy" else 1))
        return json.loads(reply)

    def close(self):
        while self.processes:
            self.processes.popitem()[1].communicate()


def _agree(ours, theirs, tolerance):
    """None if there is nothing to compare."""
    if tolerance is None or not ours or not theirs:
        return None
    return all(
        len(x) == len(y) and np.allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max(initial=0) + 1e-5)
        for x, y in zip(ours, theirs, strict=False)
    )


def _share_of_limit(workload, sides, seconds):
    shares = {}
    if workload.flops:
        shares["FMA peak"] = workload.flops / limits.peak_flops(sides.target, sides.threads) / seconds
    if workload.traffic:
        shares["bandwidth"] = (
            workload.traffic / limits.bandwidth(sides.target, sides.threads, workload.traffic) / seconds
        )
    return max(shares.items(), key=lambda share: share[1], default=None)


def measure(workload, sides, rounds):
    """A row of results as plain data, or None if no peer can take part."""
    names = sides.of(workload)
    own = [side for side in names if side.removesuffix(CHANNELS_LAST) == "evenflame"]
    if not (peers := [side for side in names if side not in own]):
        return None
    if workload.memory:
        sides.close()  # Peak memory belongs to a process, so each side needs a fresh one.
    results = [{side: sides.measure(side, workload.name) for side in names} for _ in range(rounds)]
    seconds = {side: statistics.median(result[side]["seconds"] for result in results) for side in names}
    ours, peer = (min(group, key=seconds.get) for group in (own, peers))
    outputs, shown = (
        {side: results[0][side].get("output") for side in names},
        {"evenflame": ours} | {x: x for x in peers},
    )
    return {
        "name": workload.name,
        "target": sides.target,
        "threads": sides.threads,
        "group": workload.group,
        "goal": workload.target,
        "seconds": {label: seconds[side] for label, side in shown.items()},
        "ratios": [result[peer][workload.judged_by] / result[ours][workload.judged_by] for result in results],
        "agrees": _agree(outputs[ours], outputs[peer], workload.tolerance),
        "share": _share_of_limit(workload, sides, seconds[ours]),
        "peaks": {label: results[-1][side]["peak"] for label, side in shown.items()} if workload.memory else None,
    }
