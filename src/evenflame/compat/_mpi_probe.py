"""Keep Lightning from starting MPI only to ask whether mpiexec is at work.

Importing `mpi4py.MPI` starts MPI, as a job of one rank if there is no launcher. It cannot start again, so the ranks
that Lightning then makes could never meet. Without a launcher the answer is no, which a failed import tells it too.
"""

from __future__ import annotations

import os
import sys
import traceback

_PROBING_MODULES = ("lightning.fabric.plugins.environments.mpi", "lightning_fabric.plugins.environments.mpi")


def refuse_if_only_probing() -> None:
    from evenflame.distributed._environment import MPI_LAUNCHER_PREFIXES

    callers = (
        (frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in traceback.walk_stack(sys._getframe())
    )
    is_probe = any(module in _PROBING_MODULES and function == "detect" for module, function in callers)
    if is_probe and not any(name.startswith(MPI_LAUNCHER_PREFIXES) for name in os.environ):
        raise ImportError("no MPI launcher started this process.")
