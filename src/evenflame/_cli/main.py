"""Read the command line and run a command."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import signal
import sys
from collections.abc import Sequence

from evenflame._cli import commands
from evenflame._version import __version__

# What the package raises for bad input. Anything else is a fault of ours, and keeps its traceback.
_REFUSALS = (OSError, ValueError, RuntimeError, ImportError)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("evenflame", description="PyTorch's API on CPUs, with the same bits everywhere.")
    parser.add_argument("--version", action="version", version=f"evenflame {__version__}")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command_name", required=True)
    for module in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{module.name}")
        text = command.__doc__ or ""
        own = choices.add_parser(module.name, help=text.partition("\n")[0], description=text, allow_abbrev=False)
        own.set_defaults(command=command)
        command.add_arguments(own)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.command.run(arguments))
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except _REFUSALS as error:
        print(f"evenflame {arguments.command_name}: {error}", file=sys.stderr)
        return 2
