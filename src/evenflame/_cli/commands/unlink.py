"""Undo `evenflame link`."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(arguments: argparse.Namespace) -> int:
    from evenflame.compat._link import Environment

    changed = Environment().unlink()
    print("Removed the link from:" if changed else "This environment is not linked.")
    for path in changed:
        print(f"  {path}")
    return 0
