"""LLVM runs on a thread of its own, while its caller waits.

Python handles signals only on the main thread. So Ctrl-C cannot strike inside llvmlite, where it would be lost in a
`__del__` or leak llvmlite's lock, and a signal handler cannot re-enter it. The thread also has the stack that LLVM
needs, whatever the caller's has.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_STACK_BYTES = 16 << 20

_lock = _thread.RLock()

# A child must not inherit LLVM in the middle of a compilation.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@atexit.register
def _wait_for_abandoned_work() -> None:
    """After Ctrl-C a compilation may still be running, and LLVM's globals are about to be destroyed."""
    with _lock:
        pass


def run_in_llvm_thread(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Return `work(*arguments)`. One such call runs at a time. Its result should hold no object of llvmlite's."""
    results: list[_Result] = []
    errors: list[BaseException] = []
    done = _thread.allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            with _lock:
                results.append(work(*arguments))
        except BaseException as error:
            errors.append(error)
        finally:
            done.release()

    if not _start_thread(run):
        run()
    done.acquire()
    if errors:
        raise errors.pop()
    return results[0]


def _start_thread(run: Callable[[], None]) -> bool:
    """False if the process may start none, as when it is at its limit or shutting down."""
    if sys.is_finalizing():
        return False
    users_size = _thread.stack_size()  # Asking resets it.
    try:
        _thread.stack_size(_STACK_BYTES)
        _thread.start_new_thread(run, ())
    except RuntimeError:
        return False
    finally:
        _thread.stack_size(users_size)
    return True
