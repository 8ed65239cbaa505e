"""Compare two traces from `run --record`, and name the first operator that differs.

The exit status is 0 if both runs ended and gave the same bits, 1 if not, and 2 if a file cannot be read.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from evenflame._tracing.comparison import compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path)
    parser.add_argument("second", type=Path)


def run(arguments: argparse.Namespace) -> int:
    comparison = compare(arguments.first, arguments.second)
    print(comparison.report())
    return 0 if comparison.identical else 1
