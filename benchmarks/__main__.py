"""Time each workload beside its peers, in turns, and print a Markdown table."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time

from benchmarks.workload import all_workloads

THREAD_VARIABLES = ("EVENFLAME_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
SECONDS_FOR_THREADS_TO_SLEEP = 0.03


class Sides:
    """A process for each framework, started when it is first needed."""

    def __init__(self, threads):
        self.threads, self.processes = threads, {}

    def measure(self, side, name):
        if side not in self.processes:
            environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(self.threads))
            command = [sys.executable, "-m", "benchmarks.side", side, str(self.threads)]
            pipe = subprocess.PIPE
            self.processes[side] = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        # The side that ran last may still be spinning. OpenBLAS does for longest.
        time.sleep(SECONDS_FOR_THREADS_TO_SLEEP * (1 if self.threads == 1 or "numpy" not in self.processes else 5))
        process = self.processes[side]
        print(name, file=process.stdin, flush=True)
        if not (reply := process.stdout.readline()):
            sys.exit(f"{side} failed on {name}")
        return json.loads(reply)

    def close(self):
        while self.processes:
            self.processes.popitem()[1].communicate()


def duration(seconds):
    return f"{seconds * 1e6:.3g} us" if seconds < 1e-3 else f"{seconds * 1e3:.4g} ms"


def row(workload, sides, rounds):
    if workload.memory:
        sides.close()  # Peak memory belongs to a process, so each side needs a fresh one.
    results = [{side: sides.measure(side, workload.name) for side in workload.sides} for _ in range(rounds)]
    seconds = {side: statistics.median(result[side]["seconds"] for result in results) for side in workload.sides}
    peer = min(workload.sides[1:], key=seconds.get)
    ratios = [result[peer]["seconds"] / result["evenflame"]["seconds"] for result in results]
    ratio = statistics.median(ratios)
    notes = [f"{workload.flops / seconds['evenflame'] / 1e9:.0f} GFLOP/s"] if workload.flops else []
    if workload.memory:
        ours, theirs = (results[-1][side]["peak"] / 2**20 for side in ("evenflame", peer))
        notes.append(f"peak {ours:.0f} MiB against {theirs:.0f}")
    return [
        workload.name,
        str(sides.threads),
        duration(seconds["evenflame"]),
        f"{duration(seconds[peer])} ({peer})",
        f"**{ratio:.2f}x** ({min(ratios):.2f}-{max(ratios):.2f})",
        f"{workload.target:.3g}x" + (" missed" if ratio < workload.target else ""),
        ", ".join(notes),
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the workloads whose names contain one of these")
    parser.add_argument("--threads", type=int, action="append", help="by default one, and then all")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    chosen = [x for x in all_workloads().values() if any(part in x.name for part in options.names or [""])]
    print("| Work | Threads | evenflame | Fastest peer | Speed (range of rounds) | Target | Notes |")
    print("| --- " * 7 + "|")
    for threads in options.threads or sorted({1, len(os.sched_getaffinity(0))}):
        sides = Sides(threads)
        for workload in chosen:
            print("| " + " | ".join(row(workload, sides, options.rounds)) + " |", flush=True)
        sides.close()


if __name__ == "__main__":
    main()
