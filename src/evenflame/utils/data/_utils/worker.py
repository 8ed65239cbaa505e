"""What a worker process does. It answers each request in turn."""

from __future__ import annotations

import contextlib
import enum
import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from evenflame._codegen.threads import set_num_threads
from evenflame._core.generator import default_generator
from evenflame.utils.data._utils.channel import Channel, pack
from evenflame.utils.data._utils.fetching import Fetcher


class Kind(enum.Enum):
    """A message is one of these and a value."""

    EPOCH = enum.auto()
    FETCH = enum.auto()
    BATCH = enum.auto()
    END = enum.auto()
    FAILURE = enum.auto()


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Return this worker's id, seed and copy of the dataset, and the number of workers. Outside one, return None."""
    return _worker_info


def _begin_epoch(info: WorkerInfo) -> None:
    global _worker_info
    _worker_info = info
    default_generator.manual_seed(info.seed)
    random.seed(info.seed % (1 << 32))
    np.random.seed(info.seed % (1 << 32))


def _failure(error: Exception, number: int) -> list[Any]:
    text = f"Caught {type(error).__name__} in DataLoader worker process {number}.\nOriginal {traceback.format_exc()}"
    try:
        copied = pickle.loads(pickle.dumps(type(error)(text)))
    except Exception:  # Its class takes other arguments, or cannot be named in another process.
        copied = RuntimeError(text)
    return pack((Kind.FAILURE, copied))


def _answer(fetcher: Fetcher, indices: Any, number: int) -> list[Any]:
    try:
        return pack((Kind.BATCH, fetcher.fetch(indices)))
    except StopIteration:
        return pack((Kind.END, None))
    except Exception as error:
        return _failure(error, number)


def _send_all(channel: Channel, answers: queue.SimpleQueue[Any]) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            channel.send(answers.get())


def work(end: socket.socket, fetcher: Fetcher, number: int, count: int, set_up: Callable[[int], Any] | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the loader too, which stops its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    set_num_threads(1)
    loader, first_parent = multiprocessing.parent_process(), os.getppid()

    def check_loader() -> None:
        if os.getppid() != first_parent or (loader and not loader.is_alive()):
            raise ConnectionError

    channel, answers, failed_set_up = Channel(end, check_loader), queue.SimpleQueue[Any](), None
    # A thread sends, so that the next batch is under way while the loader is not yet listening.
    threading.Thread(target=_send_all, args=(channel, answers), daemon=True).start()
    with contextlib.suppress(ConnectionError):
        while True:
            kind, value = channel.receive()
            if kind is Kind.FETCH:
                answers.put(failed_set_up or _answer(fetcher, value, number))
                continue
            _begin_epoch(WorkerInfo(number, count, value + number, fetcher.dataset))
            fetcher.restart(value, number, count)
            try:
                if set_up is not None:
                    set_up(number)
            except Exception as error:
                failed_set_up = _failure(error, number)
            set_up = None
