"""Start several ranks on this machine."""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from evenflame._codegen.threads import usable_cores
from evenflame.distributed._environment import Seat, launched_seat
from evenflame.distributed._post import MISSING_MPI

MOST_RANKS = 256


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("others", ctypes.c_void_p * 3))


def _library_path() -> Path:
    """The MPI library that mpi4py loads."""
    try:
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise RuntimeError(MISSING_MPI) from None
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(ctypes.CDLL(MPI.__file__).MPI_Get_version, ctypes.byref(info))
    return Path(os.fsdecode(info.file or b""))


def find_mpiexec() -> str:
    """The launcher that belongs to the library. The one on PATH may be another's, or missing."""
    library = _library_path()
    for folder in library.parents[1:3]:
        if (program := folder / "bin" / "mpiexec").exists():
            return str(program)
    if (found := shutil.which("mpiexec")) is None:
        raise RuntimeError(f"found {library}, but no mpiexec beside it or on PATH.")
    return found


def as_rank(command: Sequence[str]) -> list[str]:
    """`python -m module ...` or `python -- script ...`, changed to run as a rank of a job."""
    return [command[0], "-P", "-m", "evenflame.distributed._rank", *command[1:]]


def launch(ranks: int, command: Sequence[str]) -> NoReturn:
    """Replace this process by a job in which each rank runs `command`, which is as for `as_rank`."""
    if not 1 <= ranks <= MOST_RANKS:
        raise RuntimeError(f"the number of ranks must be from 1 to {MOST_RANKS}, but got {ranks}.")
    if launched_seat().size > 1:
        raise RuntimeError("a launcher has already started this job's ranks, so their number cannot be chosen here.")
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // ranks)))
    if ranks == 1:
        Seat().export()
        os.execv(command[0], list(command))
    # Ranks on one machine need no network. Left alone, UCX would listen on every interface.
    os.environ.setdefault("UCX_TLS", "self,sm")
    # mpiexec would read a lone colon among the arguments as the start of another program.
    os.environ["EVENFLAME_RANK_COMMAND"] = repr(as_rank(command))
    mpiexec, supervisor = find_mpiexec(), Path(__file__).with_name("_supervisor.py")
    os.execv(mpiexec, [mpiexec, "-n", str(ranks), sys.executable, "-S", str(supervisor)])
