"""torchrun's command line, for one machine: `evenflame run -m torch.distributed.run --nproc-per-node 2 train.py`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from evenflame._codegen.threads import usable_cores
from evenflame.distributed._launch import launch

__all__ = ["main"]

# These say where ranks meet, which mpiexec settles by itself.
_RENDEZVOUS = ("rdzv-id", "rdzv-backend", "rdzv-endpoint", "master-addr", "master-port", "node-rank")


def main(argv: Sequence[str] | None = None) -> None:
    """Start the ranks that the arguments ask for."""
    parser = argparse.ArgumentParser("torch.distributed.run", description=__doc__)
    parser.add_argument("--nproc-per-node", "--nproc_per_node", default="1", help="a number, or 'cpu' or 'auto'")
    parser.add_argument("--nnodes", choices=["1", "1:1"], help="for more machines, use mpiexec or srun")
    parser.add_argument("--standalone", action="store_true")
    for name in _RENDEZVOUS:
        parser.add_argument(f"--{name}", f"--{name.replace('-', '_')}", help="not needed")
    parser.add_argument("-m", "--module", action="store_true", help="the program is a module")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args(argv)
    try:
        ranks = usable_cores() if options.nproc_per_node in ("cpu", "auto") else int(options.nproc_per_node)
        launch(ranks, [sys.executable, "-m" if options.module else "--", options.program, *options.arguments])
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
