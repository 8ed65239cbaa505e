"""The observer that writes a trace."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from evenflame._codegen.targets import host_target
from evenflame._codegen.threads import get_num_threads
from evenflame._core.interpreters import Observer
from evenflame._core.modes import modes
from evenflame._core.primitive import Primitive, View
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU
from evenflame._ops.factories import Empty
from evenflame._tracing.fingerprints import Fingerprinter
from evenflame._tracing.format import NO_EVENT, Kind, Origin, Site, TraceWriter
from evenflame._tracing.locating import Locator, is_housekeeping
from evenflame._tracing.variations import Variation
from evenflame._version import __version__, numerics_version
from evenflame.optim.optimizer import Optimizer, register_optimizer_step_post_hook

_MOST_SITES_REMEMBERED = 1 << 16


class Recorder(Observer):
    """One serves every thread."""

    needs_eager_calls = True

    def __init__(self, writer: TraceWriter, unset_byte: int) -> None:
        self._writer, self._fingerprint, self._locate = writer, Fingerprinter(), Locator()
        self._unset_byte = unset_byte
        self._sites: dict[tuple[Any, ...], int] = {}
        self._last_writers: dict[weakref.ref[Storage], tuple[int, str]] = {}
        """The number and kind of the event that last wrote each storage."""
        self._forget = self._last_writers.pop  # As a WeakKeyDictionary, but with no Python code to run for each tensor.
        self._step = 0
        self.lock = threading.RLock()

    def stepped(self, optimizer: Optimizer, *unused: Any) -> None:
        trained = [x for group in optimizer.param_groups for x in group["params"] if x.grad is not None]
        if trained := [x for x in trained if x._type.place is CPU]:
            self._record(Kind.TRAINED, type(optimizer).__name__, trained)
        with self.lock:
            self._step += 1
            self._writer.flush()

    def read(self, tensor: Tensor) -> None:
        if tensor._type.place is CPU and modes.stack.tracer is None:
            is_result = not is_housekeeping(of_new_memory=self._last_writer(tensor)[1] == Kind.EMPTY)
            self._record(Kind.READ if is_result else Kind.CONSULTED, "read", [tensor])

    def ran(self, primitive: Primitive, operands: tuple[Any, ...], results: tuple[Tensor, ...], wrote: bool) -> None:
        if isinstance(primitive, View) or results[0]._type.place is not CPU or modes.stack.tracer is not None:
            return
        if isinstance(primitive, Empty):
            storage = results[0]._storage
            ctypes.memset(storage.address, self._filler(results[0]), storage.size)
            self._record(Kind.EMPTY, primitive.name, (), results)
        else:
            self._record(Kind.OPERATOR, primitive.name, operands, results, primitive, wrote)

    def ran_graph(self, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        self._record(Kind.OPERATOR, "graph", inputs, outputs)

    def _record(
        self,
        kind: str,
        name: str,
        operands: Sequence[Any],
        results: Sequence[Tensor] = (),
        primitive: Primitive | None = None,
        wrote: bool = False,
    ) -> None:
        with self.lock:
            overwritten = results if wrote else ()
            # What is only consulted may be about to change unseen, so no fingerprint of it may be remembered.
            inputs = [self._describe(x, operands if kind == Kind.CONSULTED else overwritten) for x in operands]
            sources = [self._source(x, overwritten) for x in (*operands, *overwritten)]
            if primitive and primitive.takes_draw and operands[-2] is not None:
                inputs[-2] = f"{Origin.SEED}{operands[-2]}"
            if primitive and primitive.is_copy:  # It takes only a type from its first operand.
                inputs[0], sources[0] = inputs[0][0], NO_EVENT
            site = self._site(kind, name, results or operands[:1])
            found = f"{self._unset_byte:x}" if kind == Kind.EMPTY else " ".join(map(self._fingerprint, results))
            number = self._writer.add_event(site, self._step, found, " ".join(inputs), sources)
            for x in results:
                self._last_writers[weakref.ref(x._storage, self._forget)] = number, kind

    def _filler(self, x: Tensor) -> int:
        return self._unset_byte & 1 if x.dtype.itemsize == 1 else self._unset_byte  # A bool must be 0 or 1.

    def _source(self, x: Any, overwritten: Sequence[Tensor]) -> int:
        number, kind = self._last_writer(x)
        if kind == Kind.EMPTY and not any(x._storage is target._storage for target in overwritten):
            # A file or a worker fills new memory without an operator.
            data = x._storage.as_bytes()
            return number if data.size and data[0] == data[-1] == data[data.size // 2] == self._filler(x) else NO_EVENT
        return number

    def _last_writer(self, x: Any) -> tuple[int, str]:
        nobody = NO_EVENT, ""
        return self._last_writers.get(weakref.ref(x._storage), nobody) if isinstance(x, Tensor) else nobody

    def _describe(self, x: Any, overwritten: Sequence[Tensor]) -> str:
        if not isinstance(x, Tensor):
            return f"{Origin.NUMBER}{x}"
        storage = x._storage
        is_computed = self._source(x, overwritten) != NO_EVENT
        origin = Origin.SHARED if storage.escaped else Origin.COMPUTED if is_computed else Origin.OUTSIDE
        # The old values of a tensor that was overwritten are gone.
        is_gone = any(storage is target._storage for target in overwritten)
        return origin if is_gone or x._type.place is not CPU else origin + self._fingerprint(x)

    def _site(self, kind: str, name: str, tensors: Sequence[Tensor]) -> int:
        place, types = self._locate(), [x._type for x in tensors]
        is_main = threading.current_thread() is threading.main_thread()
        key = (kind, name, is_main, place, *types)
        if (number := self._sites.get(key)) is None:
            if len(self._sites) == _MOST_SITES_REMEMBERED:
                self._sites.clear()
            site = Site(name, ", ".join(map(repr, types)), *place, kind, is_main)
            number = self._sites[key] = self._writer.add_site(site)
        return number


def start_recording(path: str, variation: Variation) -> None:
    """Record this thread and those that start later, until the process ends."""
    settings = {
        "evenflame": __version__,
        "numerics_version": numerics_version,
        "target": host_target().name,
        "threads": get_num_threads(),
        "hash_seed": os.environ.get("PYTHONHASHSEED", "random"),
        "command": sys.argv,
    }
    writer, owner, threads = TraceWriter(path, settings), os.getpid(), itertools.count()
    recorder = Recorder(writer, variation.unset_byte)
    Storage.unset_byte = variation.unset_byte
    modes.stack = modes.stack.plus(recorder)
    hook = register_optimizer_step_post_hook(recorder.stepped)

    def enter_thread(*unused: Any) -> None:
        sys.setprofile(None)
        modes.stack = modes.stack.plus(recorder)
        variation.delay_thread(next(threads) + (variation.thread_order < 0))

    def before_fork() -> None:
        recorder.lock.acquire()
        writer.flush()

    def stop() -> None:
        threading.setprofile(None)
        modes.stack = modes.stack.minus(recorder)
        hook.remove()
        recorder.lock = threading.RLock()

    def finish() -> None:
        with recorder.lock:
            if os.getpid() == owner:
                writer.close()
            stop()

    threading.setprofile(enter_thread)  # The one hook that every new thread calls before its own code.
    # A forked child must write neither its own operators nor a copy of our buffer.
    os.register_at_fork(before=before_fork, after_in_parent=lambda: recorder.lock.release(), after_in_child=stop)
    atexit.register(finish)
