"""The MPI library that mpi4py loads, before it is initialised."""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType

MISSING_MPI = "several ranks need MPI. Install it with: pip install mpi4py mpich"


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("others", ctypes.c_void_p * 3))


def load() -> ModuleType:
    """`mpi4py.MPI`. Importing it here does not initialise MPI, as it otherwise would."""
    try:
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(f"{MISSING_MPI} ({error})") from None
    return MPI


def functions() -> ctypes.CDLL:
    """The library's C functions. Unlike mpi4py's, they let other Python threads run while MPI starts and ends."""
    return ctypes.CDLL(load().__file__)


def path() -> Path:
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(functions().MPI_Get_version, ctypes.byref(info))
    return Path(os.fsdecode(info.file or b""))


def is_open_mpi() -> bool:
    """Open MPI speaks only PMIx, so it can be started only by its own launcher or by Slurm."""
    return load().get_vendor()[0] == "Open MPI"


def is_wheel() -> bool:
    """Whether it is the MPICH of the `mpi` extra, which knows nothing of the cluster that it runs on."""
    return not is_open_mpi() and path().resolve().is_relative_to(Path(sys.prefix).resolve())


def find_mpiexec() -> str:
    """The launcher that belongs to the library. The one on PATH may be another's, or missing."""
    library = path()
    for folder in library.parents[1:3]:
        if (program := folder / "bin" / "mpiexec").exists():
            return str(program)
    if (found := shutil.which("mpiexec")) is None:
        raise RuntimeError(f"found {library}, but no mpiexec beside it or on PATH.")
    return found
