"""What launchers say about this process. It imports nothing of evenflame's, so the supervisor can use it too."""

from __future__ import annotations

import os
from typing import NamedTuple

# The variables that hold the fields of `Seat`, for MPICH and its kin, Open MPI and Slurm.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),
)


class Seat(NamedTuple):
    """A process's place in its job, and among those of the job that share its machine."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    def export(self) -> None:
        """Set torchrun's variables. MPI needs no address, but programs read it."""
        os.environ.update(zip(("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"), map(str, self), strict=True))
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
        os.environ.setdefault("MASTER_PORT", "29500")


def launched_seat() -> Seat:
    for names in _LAUNCHERS:
        values = [os.environ.get(name, "") for name in names]
        if values[0].isdecimal() and values[1].isdecimal():
            return Seat(*(int(x) if x.isdecimal() else default for x, default in zip(values, Seat(), strict=True)))
    return Seat()
