"""The thread that writes a checkpoint while training goes on. There is one at a time."""

from __future__ import annotations

import multiprocessing.util
import threading
from collections.abc import Callable
from concurrent.futures import Future

from evenflame.distributed._work import keep_work_apart

_writers: list[threading.Thread] = []


def start(write: Callable[[], None]) -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # The other ranks count on this one, so it cannot be cancelled.

    def run() -> None:
        keep_work_apart()
        try:
            write()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    _writers.append(thread := threading.Thread(target=run, name="checkpoint"))
    thread.start()
    # Python waits for the thread before a rank leaves its job, except in a child of `multiprocessing`.
    multiprocessing.util.Finalize(None, wait, exitpriority=1)
    return future


def wait() -> None:
    for thread in _writers[:]:
        if thread is not threading.current_thread():  # A future's callback runs in the writer.
            thread.join()
            _writers.remove(thread)
