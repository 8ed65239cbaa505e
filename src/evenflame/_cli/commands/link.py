"""Make `torch` mean evenflame in this virtual environment, for Python and for installers."""

from __future__ import annotations

import argparse
import os
import shlex


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(arguments: argparse.Namespace) -> int:
    from evenflame.compat._link import Environment

    environment = Environment()
    written = environment.link()
    print("`torch` now means evenflame in this environment. Wrote:")
    for path, purpose in written.items():
        print(f"  {path}: {purpose}")
    constraints = shlex.quote(str(environment.constraints))
    if os.environ.get("PIP_CONSTRAINT"):
        print(f"PIP_CONSTRAINT hides that setting from pip. Add {constraints} to it.")
    print(f"uv reads no settings from an environment. To hold it too: export UV_CONSTRAINT={constraints}")
    print("`evenflame unlink` undoes all this.")
    return 0
