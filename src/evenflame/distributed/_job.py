"""Joining the other ranks, and leaving so that none of them is left waiting."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import time
import traceback
from typing import Any

from evenflame._codegen.threads import get_num_threads, set_num_threads, usable_cores
from evenflame.distributed._environment import Seat, launched_seat
from evenflame.distributed._post import Post

_SECONDS_BETWEEN_LOOKS = 0.005
_SECONDS_TO_FORWARD_OUTPUT = 0.2  # A launcher drops what it has not yet read when the job aborts.

_members: set[int] = set()


@functools.cache
def post() -> Post:
    """Connect to the other ranks, on the first call."""
    expected, opened = launched_seat(), Post()
    if opened.seat.size != expected.size:
        raise RuntimeError(
            f"the launcher started {expected.size} ranks, but MPI sees {opened.seat.size}: the two belong to different "
            "installations. Uninstall the mpich package to use the cluster's MPI, or use `evenflame run --nproc`."
        )
    _share_cores(opened.seat.local_size)
    _members.add(os.getpid())
    sys.excepthook = _abort_after_exception
    atexit.register(_leave)
    return opened


def join() -> Seat:
    """This process's seat. One rank alone needs no MPI."""
    return post().seat if launched_seat().size > 1 else Seat()


def is_joined() -> bool:
    """False in a child that a rank has forked, which must not speak for it."""
    return os.getpid() in _members and post().is_open


def _share_cores(ranks: int) -> None:
    is_chosen = get_num_threads() != usable_cores() or os.environ.keys() & {"EVENFLAME_NUM_THREADS", "OMP_NUM_THREADS"}
    if not is_chosen:
        # A launcher that binds each rank to its own cores has shared them already.
        set_num_threads(max(1, min(usable_cores(), (os.cpu_count() or 1) // ranks)))


def abort(status: int, report: str) -> None:
    """End every rank."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.write("".join(f"[rank{post().seat.rank}]: {line}\n" for line in report.splitlines()))
        sys.stderr.flush()
    time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
    post().abort(status)
    os._exit(status)  # Some libraries return, and leave the killing to the launcher.


def _abort_after_exception(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    if is_joined():
        abort(1, "".join(traceback.format_exception(kind, error, trace)))
    sys.__excepthook__(kind, error, trace)


def _leave() -> None:
    """Tell any rank that still waits for this one, then sleep until all have finished: MPI's own wait would spin."""
    if not is_joined():
        return
    mail = post()
    farewells = mail.say_farewell()
    while not (mail.are_done(farewells) and len(mail.departed) == mail.seat.size):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        mail.collect()
