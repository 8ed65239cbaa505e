"""Start MPICH without its launcher, by answering the PMI-1 requests that it would have put to that.

Each rank answers its own library, from a thread, over a socket pair. The protocol is lines of `key=value` words.
Ranks `put` their network addresses, and a barrier makes all of those known to everyone.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any

from evenflame.distributed._errors import DistError
from evenflame.distributed._startup import library

_LONGEST_VALUE = 1 << 16


def _process_mapping(machines: Sequence[str]) -> str:
    """Runs of `(first machine, machines, ranks on each)`, from which MPICH learns who shares memory."""
    numbers = {machine: number for number, machine in enumerate(dict.fromkeys(machines))}
    runs = (f"({numbers[machine]},1,{len(list(ranks))})" for machine, ranks in itertools.groupby(machines))
    return f"(vector,{','.join(runs)})"


class _Server:
    def __init__(self, machines: Sequence[str], all_gather: Callable[[Any], list[Any]], job: str) -> None:
        self.size, self.all_gather, self.job = len(machines), all_gather, job
        self.known = {"PMI_process_mapping": _process_mapping(machines)}
        self.unshared: dict[str, str] = {}

    def answer(self, request: dict[str, str]) -> str:
        match request.get("cmd"):
            case "init":
                return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            case "get_maxes":
                return f"maxes kvsname_max=256 keylen_max=64 vallen_max={_LONGEST_VALUE} rc=0"
            case "get_appnum":
                return "appnum appnum=0 rc=0"
            case "get_my_kvsname":
                return f"my_kvsname kvsname={self.job} rc=0"
            case "get_universe_size":
                return f"universe_size size={self.size} rc=0"
            case "put":
                self.known[request["key"]] = self.unshared[request["key"]] = request["value"]
                return "put_result rc=0"
            case "get" if request["key"] in self.known:
                return f"get_result rc=0 value={self.known[request['key']]}"
            case "get":
                return "get_result rc=-1 msg=key_not_found"
            case "barrier_in":
                for entries in self.all_gather(self.unshared):
                    self.known.update(entries)
                self.unshared = {}
                return "barrier_out rc=0"
            case "finalize":
                return "finalize_ack rc=0"
            case "abort":
                os._exit(int(request.get("exitcode", 1)) % 256 or 1)
        return "error rc=-1 msg=unknown_request"

    def serve(self, connection: socket.socket) -> None:
        # When a rank is lost, the lifeline ends this process with a clearer message than the library's would be.
        with contextlib.suppress(DistError):
            for line in connection.makefile("r"):
                request = dict(word.partition("=")[::2] for word in line.split())
                connection.sendall(f"cmd={self.answer(request)}\n".encode())
        threading.Event().wait()


def initialize(
    rank: int, machines: Sequence[str], all_gather: Callable[[Any], list[Any]], job: str
) -> Callable[[], None]:
    """Initialise MPI as `rank` of a job whose ranks are on `machines`, and return the function that finalises it."""
    ours, theirs = socket.socketpair()
    threading.Thread(target=_Server(machines, all_gather, job).serve, args=(ours,), daemon=True, name="pmi").start()
    settings = {
        "PMI_FD": str(theirs.detach()),
        "PMI_RANK": str(rank),
        "PMI_SIZE": str(len(machines)),
        "MPIR_CVAR_PMI_VERSION": "1",
        "MPIR_CVAR_PMI_DISABLE_GROUP": "1",  # Our barrier is always among all ranks.
    }
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        provided = ctypes.c_int()
        status = library.functions().MPI_Init_thread(None, None, library.load().THREAD_MULTIPLE, ctypes.byref(provided))
    finally:
        # A child process must not take these for its own launcher's.
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
    if status:
        raise DistError(f"MPI could not start: error {status}.")

    def finalize() -> None:
        library.functions().MPI_Finalize()
        # MPICH says goodbye only as the process exits, when no Python thread is left. The answer will be waiting.
        ours.sendall(b"cmd=finalize_ack rc=0\n")
        os.dup(ours.fileno())

    return finalize
