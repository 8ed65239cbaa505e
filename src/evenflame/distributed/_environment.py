"""What launchers say about this process. It imports nothing of evenflame's, so the supervisor can use it too."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

# The variables that hold the fields of `Seat`, for MPICH and its kin, Open MPI and Slurm.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "")
MPI_LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL")
_SLURM_PORTS = range(20000, 30000)


class Seat(NamedTuple):
    """A process's place in its job, and among those of the job that share its machine."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    def variables(self) -> dict[str, str]:
        return dict(zip(("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"), map(str, self), strict=True))

    def export(self) -> None:
        """Set torchrun's variables. An MPI launcher's ranks need no address, but programs read it."""
        os.environ.update(self.variables())
        host, port = _slurm_meeting_place() if _seat_from(_SLURM) else ("127.0.0.1", 29500)
        os.environ.setdefault("MASTER_ADDR", host)
        os.environ.setdefault("MASTER_PORT", str(port))


def _slurm_meeting_place() -> tuple[str, int]:
    """The step's first node, and a port that differs between the steps that may share it."""
    job, step = (os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    port = _SLURM_PORTS[(int(job) * 101 + int(step)) % len(_SLURM_PORTS) if (job + step).isdecimal() and step else 0]
    if os.environ.get("SLURM_STEP_NUM_NODES", "1") == "1":
        return "127.0.0.1", port
    # A list such as "rack[1-2]n[07-12,15],login" starts with rack1n07.
    return re.sub(r"\[(\d+)[^]]*]", r"\1", os.environ.get("SLURM_STEP_NODELIST", "")).partition(",")[0], port


def _seat_from(names: tuple[str, ...]) -> Seat | None:
    values = [os.environ.get(name, "") for name in names]
    if not (values[0].isdecimal() and values[1].isdecimal()):
        return None
    return Seat(*(int(x) if x.isdecimal() else default for x, default in zip(values, Seat(), strict=True)))


def is_started_by_mpiexec() -> bool:
    """srun sets PMI's variables too, but not these."""
    return any(_seat_from(names) and names[2] in os.environ for names in _LAUNCHERS) and launched_seat().size > 1


def has_mpi_launcher() -> bool:
    """Whether what started this process waits to introduce it to the other ranks."""
    return any(map(_seat_from, _LAUNCHERS))


def launched_seat() -> Seat:
    """The seat that mpiexec or srun gave this process."""
    seat = next(filter(None, map(_seat_from, _LAUNCHERS)), None)
    if seat is not None and any(names[2] in os.environ for names in _LAUNCHERS):
        return seat
    # In `srun --pty bash` only the first task runs anything, and under torchrun the task is the launcher itself.
    if os.environ.keys() & {"SLURM_PTY_PORT", "TORCHELASTIC_RUN_ID"}:
        return Seat()
    task = _seat_from(_SLURM)
    return task if task and (seat is None or seat[:2] == task[:2]) else seat or Seat()
