"""Start several ranks on this machine, with the MPI library's own launcher."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from evenflame._codegen.threads import usable_cores
from evenflame.distributed._environment import MPI_LAUNCHER_PREFIXES, Seat, is_started_by_mpiexec
from evenflame.distributed._startup import library

MOST_RANKS = 256

# From these, mpiexec would learn of other machines, and send ranks there.
_SCHEDULER_PREFIXES = ("SLURM_", "PBS_", "LSB_", "LSF_", "PE_", "SGE_", "LOADL_", "COBALT_", "HYDRA_")


def as_rank(command: Sequence[str]) -> list[str]:
    """`python -m module ...` or `python -- script ...`, changed to run as a rank of a job."""
    return [command[0], "-P", "-m", "evenflame.distributed._rank", *command[1:]]


def environment_for(ranks: int) -> dict[str, str]:
    """Ours, for a new job with that many ranks on this machine. What started us is not its launcher."""
    if not 1 <= ranks <= MOST_RANKS:
        raise RuntimeError(f"the number of ranks must be from 1 to {MOST_RANKS}, but got {ranks}.")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(MPI_LAUNCHER_PREFIXES)}
    return {"OMP_NUM_THREADS": str(max(1, usable_cores() // ranks))} | inherited


def under_mpiexec(ranks: int, command: Sequence[str], variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command line and environment of a job in which each rank runs `command`, which is as for `as_rank`."""
    hidden = {name: value for name, value in variables.items() if name.startswith(_SCHEDULER_PREFIXES)}
    # Ranks on one machine need no network. Left alone, the libraries would listen on every interface.
    environment = {"UCX_TLS": "self,sm", "MASTER_ADDR": "127.0.0.1"}
    options = []
    if library.is_open_mpi():
        environment |= {"OMPI_MCA_btl": "^tcp"}
        # By default it pins all of a rank's threads to one core, and refuses more ranks than cores.
        options = ["--bind-to", "none", "--oversubscribe"]
    environment |= {name: value for name, value in variables.items() if name not in hidden}
    # mpiexec would read a lone colon among the arguments as the start of another program.
    environment["EVENFLAME_RANK_COMMAND"] = repr((as_rank(command), hidden))
    supervisor = str(Path(__file__).with_name("_supervisor.py"))
    return [library.find_mpiexec(), *options, "-n", str(ranks), sys.executable, "-S", supervisor], environment


def launch(ranks: int, command: Sequence[str]) -> NoReturn:
    """Replace this process by a job in which each rank runs `command`."""
    if is_started_by_mpiexec():
        raise RuntimeError("a launcher has already started this job's ranks, so their number cannot be chosen here.")
    environment = environment_for(ranks)
    if ranks == 1:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
        os.execve(command[0], list(command), address | environment | Seat().variables())
    arguments, environment = under_mpiexec(ranks, command, environment)
    os.execve(arguments[0], arguments, environment)
