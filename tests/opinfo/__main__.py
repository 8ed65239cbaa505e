"""`python -m tests.opinfo [PATTERN ...]` measures the entries whose names match, or all of them.

Verdicts are kept in build/opinfo, so that after a change only its entries need to run again.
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
from tests.opinfo.measure import DTYPES, Verdict, entries, has_float32, measure

KEPT = Path(__file__).parents[2] / "build" / "opinfo"


def kept(name):
    path = KEPT / f"{name}.json"
    return Verdict(*json.loads(path.read_text())) if path.exists() else Verdict("new", 0, [])


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as add, 'linalg.*' or max.binary")
    parser.add_argument("--status", nargs="+", help="only entries whose kept verdict is one of these, or `new`")
    parser.add_argument("--dtypes", nargs="+", help="other samples than the usual; the verdicts are not kept")
    parser.add_argument("--write", action="store_true", help="then write docs/operators.md")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    ef.set_num_threads(1)

    KEPT.mkdir(parents=True, exist_ok=True)
    counts = collections.Counter()
    for name, entry in entries().items():
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in options.patterns):
            continue
        if options.status and kept(name).status not in options.status:
            continue
        verdict = measure(entry, options.dtypes or DTYPES)
        counts[verdict.status] += 1
        if verdict.notes:
            print(f"{name} {verdict.status}", *verdict.notes, sep="\n    ", flush=True)
        if not options.dtypes:
            (KEPT / f"{name}.json").write_text(json.dumps(verdict))
    print(dict(counts))
    if options.write:
        verdicts = {name: kept(name) for name, entry in entries().items() if has_float32(entry)}
        if any(verdict.status == "new" for verdict in verdicts.values()):
            sys.exit("The page needs a verdict for every entry. Run again with `--status new`.")
        page.write(verdicts)
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
