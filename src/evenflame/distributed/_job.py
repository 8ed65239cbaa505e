"""Joining the other ranks, and leaving so that none of them is left waiting.

MPI can start only once in a process, so a process belongs to one job for life, whatever groups it destroys.
"""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.util
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from types import TracebackType
from typing import NoReturn

from evenflame._codegen.threads import get_num_threads, set_num_threads, usable_cores
from evenflame.distributed._environment import Seat, has_mpi_launcher, launched_seat
from evenflame.distributed._post import Post
from evenflame.distributed._startup import library, meeting, network, pmi
from evenflame.distributed._startup.lifeline import Lifeline
from evenflame.distributed._stores import FileStore, HashStore, Store, TCPStore

_SECONDS_BETWEEN_LOOKS = 0.005
_SECONDS_TO_FORWARD_OUTPUT = 0.2  # A launcher drops what it has not yet read when the job aborts.
_SECONDS_OF_GRACE = 3  # For a rank to raise its own error, and run its `finally` blocks, once another has died.


@dataclass
class _Job:
    pid: int = 0
    seat: Seat = Seat()  # noqa: RUF009
    post: Post | None = None
    store: Store | None = None
    lifeline: Lifeline | None = None
    """Only where no MPI launcher watches the ranks."""
    finalize: Callable[[], None] = lambda: None
    failure: str | None = None
    has_left: bool = False


_job = _Job()


def post() -> Post:
    assert _job.post is not None
    return _job.post


def seat() -> Seat:
    return _job.seat


def failure() -> str | None:
    """Why the job cannot go on, once a rank has been lost."""
    return _job.failure


def is_joined() -> bool:
    """False for one rank alone, and in a child that a rank has forked, which must not speak for it."""
    return _job.pid == os.getpid() and not _job.has_left and post().is_open


def default_store() -> Store:
    if _job.store is None:
        raise RuntimeError("an MPI launcher introduced these ranks, so they met in no store. Make a TCPStore.")
    return _job.store


def join(rank: int, size: int, place: Store | str, timeout: timedelta) -> None:
    """Take that seat, meeting the other ranks at `place` unless a launcher has introduced them."""
    if _job.post is not None and (_job.pid == os.getpid() or size > 1):
        if _job.pid != os.getpid() or (rank, size) != _job.seat[:2]:
            who = "this process" if _job.pid == os.getpid() else "the process that forked this one"
            raise RuntimeError(
                f"init_process_group was given rank {rank} and world size {size}, but {who} is rank {_job.seat.rank} "
                f"of {_job.seat.size}. MPI starts only once in a process, so another job needs newly spawned ones."
            )
    elif size == 1:
        _job.seat, _job.store = Seat(), place if isinstance(place, Store) else HashStore()
        if launched_seat().size == 1 and "WORLD_SIZE" not in os.environ:
            _job.seat.export()
    elif (rank, size) != (launched := launched_seat())[:2]:
        _join_by_meeting(rank, size, place, timeout)
    elif has_mpi_launcher() or not library.is_wheel():
        join_launched()
    else:
        launched.export()  # This is srun, without the PMI plugin that the wheel needs.
        _join_by_meeting(rank, size, place, timeout)


def join_launched() -> None:
    """Join the job that an MPI launcher started."""
    mpi, expected = library.load(), launched_seat()
    if not mpi.Is_initialized():
        mpi.Init_thread()
        atexit.register(_finalize_launched, os.getpid())
    if mpi.COMM_WORLD.size != expected.size:
        raise RuntimeError(
            f"the launcher started {expected.size} ranks, but MPI sees {mpi.COMM_WORLD.size}: the two belong to "
            "different installations. Uninstall the mpich package to use the cluster's MPI, give srun the --mpi that "
            "the library needs, or use `evenflame run --nproc`."
        )
    _enter(Post())
    _job.seat.export()


def _finalize_launched(pid: int) -> None:
    if os.getpid() == pid and not (mpi := library.load()).Is_finalized():
        mpi.Finalize()


def _join_by_meeting(rank: int, size: int, place: Store | str, timeout: timedelta) -> None:
    if library.is_open_mpi():
        raise RuntimeError(
            "Open MPI joins only processes that mpiexec, srun or `evenflame run --nproc` started. To start them in "
            "another way, use MPICH: pip install mpi4py mpich"
        )
    if library.load().Is_initialized():
        raise RuntimeError("MPI has already started without the other ranks. Import mpi4py after init_process_group.")
    store = place if isinstance(place, Store) else meeting.open_store(place, rank, size, timeout)
    machines, channels, name = meeting.meet(store, rank, size, timeout)
    if store is not place and isinstance(store, TCPStore):
        store._stop_listening()
    _job.seat, _job.store = Seat(rank, size), store
    _job.lifeline = lifeline = Lifeline(rank, channels, _end_after_loss)
    network.choose_transports(lifeline.local_address if len(set(machines)) > 1 else None)
    _job.finalize = pmi.initialize(rank, machines, lifeline.all_gather, name)
    _enter(Post())


def _enter(opened: Post) -> None:
    _job.pid, _job.post, _job.seat = os.getpid(), opened, opened.seat
    _share_cores(opened.seat.local_size)
    sys.excepthook = _abort_after_exception
    atexit.register(_leave)
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, _leave_unless_failing, exitpriority=0)  # A forked one skips `atexit`.


def _share_cores(ranks: int) -> None:
    is_chosen = get_num_threads() != usable_cores() or os.environ.keys() & {"EVENFLAME_NUM_THREADS", "OMP_NUM_THREADS"}
    if not is_chosen:
        # A launcher that binds each rank to its own cores has shared them already.
        set_num_threads(max(1, min(usable_cores(), (os.cpu_count() or 1) // ranks)))


def _say(report: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.write("".join(f"[rank{_job.seat.rank}]: {line}\n" for line in report.splitlines()))
        sys.stderr.flush()


def _end_after_loss(reason: str) -> NoReturn:
    """Runs in the lifeline's thread, so it ends even a rank that is busy with something else."""
    _job.failure = reason
    _say(f"the job is ending, because {reason}.")
    time.sleep(_SECONDS_OF_GRACE)
    os._exit(1)


def abort(status: int, report: str) -> NoReturn:
    """End every rank."""
    _say(report)
    if _job.lifeline is not None:
        _job.lifeline.report(f"rank {_job.seat.rank} failed: {report.strip().splitlines()[-1].rstrip('.')}")
    else:
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
        post().abort(status)
    os._exit(status)  # Some libraries return, and leave the killing to the launcher.


def _abort_after_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if is_joined():
        abort(1, "".join(traceback.format_exception(kind, error, trace)))
    sys.__excepthook__(kind, error, trace)


def _leave_unless_failing() -> None:
    """`multiprocessing` calls this while its child's exception, if any, is still on the way out."""
    error = sys.exception()
    if error is None or (isinstance(error, SystemExit) and not error.code):
        _leave()
    _job.has_left = True


def _leave() -> None:
    """Tell any rank that still waits for this one, then sleep until all have finished: MPI's own wait would spin."""
    if not is_joined() or _job.failure is not None:
        return
    mail, _job.has_left = post(), True
    farewells = mail.say_farewell()
    while not (mail.are_done(farewells) and mail.try_to_close()):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if _job.failure is not None:
            os._exit(1)
        mail.advance()
    if _job.lifeline is not None:
        _job.finalize()
        if isinstance(_job.store, FileStore):
            _job.store._close()
        _job.lifeline.all_gather(None, last=True)
