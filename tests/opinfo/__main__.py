"""`python -m tests.opinfo [PATTERN ...]` measures the entries whose names match, or all of them.

It fails if one is wrong, or refuses without being listed in `refused.py`. Verdicts are kept in build/opinfo, so that
after a change only its entries need to run again.
"""

import argparse
import collections
import fnmatch
import json
import sys
from pathlib import Path

import torch

import evenflame as ef
from tests.opinfo import page
from tests.opinfo.measure import Verdict, measure
from tests.opinfo.refused import is_regression
from tests.opinfo.suites import SUITES

KEPT = Path(__file__).parents[2] / "build" / "opinfo"


def kept(suite, name):
    path = KEPT / suite / f"{name}.json"
    return Verdict(*json.loads(path.read_text())) if path.exists() else Verdict("new", 0, [])


def run(suite, options):
    """Return the names of the entries that fail."""
    (KEPT / suite).mkdir(parents=True, exist_ok=True)
    counts, failed = collections.Counter(), []
    for name, entry in SUITES[suite].entries().items():
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in options.patterns):
            continue
        if options.status and kept(suite, name).status not in options.status:
            continue
        verdict = measure(entry, SUITES[suite].dtypes, options.samples or SUITES[suite].most_samples)
        counts[verdict.status] += 1
        if verdict.notes:
            print(f"{name} {verdict.status}", *verdict.notes, sep="\n    ", flush=True)
        if is_regression(suite, name, verdict):
            failed.append(name)
        if not options.samples:
            (KEPT / suite / f"{name}.json").write_text(json.dumps(verdict))
    print(f"{suite}: {dict(counts)}. Wrong, or newly refused: {' '.join(failed) or 'none'}", flush=True)
    return failed


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as add, 'linalg.*', nn.LSTM or optim.Adam")
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--status", nargs="+", help="only entries whose kept verdict is one of these, or `new`")
    parser.add_argument("--samples", type=int, help="at most this many of each dtype; the verdicts are not kept")
    parser.add_argument("--write", action="store_true", help="then write docs/operators.md")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    ef.set_num_threads(1)

    failed = [name for suite in options.suites for name in run(suite, options)]
    if options.write:
        verdicts = {suite: {name: kept(suite, name) for name in SUITES[suite].entries()} for suite in SUITES}
        if any(verdict.status == "new" for found in verdicts.values() for verdict in found.values()):
            sys.exit("The page needs a verdict for every entry. Run again with `--status new`.")
        page.write(verdicts)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
