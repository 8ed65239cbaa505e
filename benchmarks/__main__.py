"""Time each workload beside its peers, in turns, and print a Markdown table."""

import argparse
import json
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

from benchmarks import limits, report
from benchmarks.measure import Sides, measure
from benchmarks.publish import publish
from benchmarks.workload import all_workloads
from evenflame._codegen.targets import host_target, supported_targets
from evenflame._codegen.threads import usable_cores

RESULTS = Path(__file__).parent.parent / "build" / "benchmarks"


def machine():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "onnxruntime", "openvino", "numpy"))
    return f"{cpu[1] if cpu else platform.machine()} with {usable_cores()} cores, beside {peers}"


def keep(row):
    """Add a row to the results on disk, so that a run which is stopped, or repeated in part, loses nothing."""
    file = RESULTS / f"{row['target']}.json"
    results = json.loads(file.read_text()) if file.exists() else {"machine": machine(), "limits": {}, "rows": []}
    flops, rate = (limit(row["target"], row["threads"]) / 1e9 for limit in (limits.peak_flops, limits.bandwidth))
    results["limits"][str(row["threads"])] = f"{flops:.0f} GFLOP/s and {rate:.1f} GB/s from memory"
    order = {name: at for at, name in enumerate(all_workloads())}
    rows = {(order[x["name"]], x["threads"]): x for x in (*results["rows"], row) if x["name"] in order}
    results["rows"] = [rows[key] for key in sorted(rows)]
    RESULTS.mkdir(parents=True, exist_ok=True)
    file.with_suffix(".part").write_text(json.dumps(results))
    file.with_suffix(".part").replace(file)
    return results


def read_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the rows whose name or group contains one of these")
    parser.add_argument("--skip", action="append", default=[], help="leave out the rows that this matches")
    parser.add_argument("--without", action="append", default=[], help="leave out a peer, such as torch.compile")
    parser.add_argument("--threads", type=int, action="append", help="by default one, and then all")
    parser.add_argument("--target", action="append", choices=[target.name for target in supported_targets()])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance/")
    return parser.parse_args()


def main():
    options, sound = read_options(), True

    def matches(workload, parts):
        return any(part in workload.name or part in workload.group for part in parts)

    chosen = [x for x in all_workloads().values() if matches(x, options.names or [""]) and not matches(x, options.skip)]
    for target in options.target or [host_target().name]:
        print(f"Target {target}\n\n{report.HEADER}")
        rows = []
        for threads in options.threads or sorted({1, usable_cores()}):
            sides = Sides(target, threads, options.without)
            for workload in chosen:
                try:
                    row = measure(workload, sides, options.rounds)
                except RuntimeError as error:
                    print(error, file=sys.stderr)
                    row, sound = None, False
                    sides.close()
                if row is not None:
                    rows.append(row)
                    sound &= row["agrees"] is not False
                    print(report.line(row), flush=True)
                    if options.write:
                        publish(target, keep(row))
            sides.close()
        print(f"\n{report.summary(rows)}\n")
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
