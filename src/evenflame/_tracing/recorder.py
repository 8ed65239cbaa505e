"""The observer that writes a trace."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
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
from evenflame._tracing.format import Origin, Site, TraceWriter
from evenflame._tracing.locating import Locator
from evenflame._version import __version__, numerics_version
from evenflame.optim.optimizer import register_optimizer_step_post_hook

_UNSET_BYTE = 0xFF  # NaN in every floating-point type.
_MOST_SITES_REMEMBERED = 1 << 16


class Recorder(Observer):
    needs_eager_calls = True

    def __init__(self, writer: TraceWriter) -> None:
        self._writer, self._fingerprint, self._locate = writer, Fingerprinter(), Locator()
        self._sites: dict[tuple[Any, ...], int] = {}
        # As a WeakSet, but with no Python code to run for each tensor.
        self._computed: set[weakref.ref[Storage]] = set()
        self._forget = self._computed.discard
        self._step = 0

    def next_step(self, *unused: Any) -> None:
        self._step += 1
        self._writer.flush()

    def ran(self, primitive: Primitive, operands: tuple[Any, ...], results: tuple[Tensor, ...], wrote: bool) -> None:
        if isinstance(primitive, View) or results[0]._type.place is not CPU or modes.stack.tracer is not None:
            return
        if isinstance(primitive, Empty):
            # Or whatever the memory last held would look like a difference.
            storage = results[0]._storage
            ctypes.memset(storage.address, results[0].dtype.itemsize == 1 or _UNSET_BYTE, storage.size)
            self._computed.add(weakref.ref(storage, self._forget))
            return
        overwritten = [x._storage for x in results] if wrote else ()
        inputs = [self._describe(x, overwritten) for x in operands]
        if getattr(primitive, "takes_draw", False):
            inputs[-2] = f"{Origin.SEED}{operands[-2]}"
        self._record(primitive.name, inputs, results, wrote)

    def ran_graph(self, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        self._record("graph", [self._describe(x, ()) for x in inputs], outputs, False)

    def _record(self, name: str, inputs: list[str], results: Sequence[Tensor], wrote: bool) -> None:
        if not wrote:
            for x in results:
                self._computed.add(weakref.ref(x._storage, self._forget))
        found = " ".join(map(self._fingerprint, results))
        self._writer.add_event(self._site(name, results), self._step, found, " ".join(inputs))

    def _describe(self, x: Any, overwritten: Any) -> str:
        if not isinstance(x, Tensor):
            return f"{Origin.NUMBER}{x}"
        storage = x._storage
        is_computed = weakref.ref(storage) in self._computed
        origin = Origin.SHARED if storage.escaped else Origin.COMPUTED if is_computed else Origin.OUTSIDE
        # The old values of a tensor that was overwritten are gone.
        return origin if storage in overwritten or x._type.place is not CPU else origin + self._fingerprint(x)

    def _site(self, name: str, results: Sequence[Tensor]) -> int:
        place, types = self._locate(), [x._type for x in results]
        key = (name, place, *types)
        if (number := self._sites.get(key)) is None:
            if len(self._sites) == _MOST_SITES_REMEMBERED:
                self._sites.clear()
            number = self._sites[key] = self._writer.add_site(Site(name, ", ".join(map(repr, types)), *place))
        return number


def start_recording(path: str) -> None:
    """Record the calling thread until the process ends."""
    settings = {
        "evenflame": __version__,
        "numerics_version": numerics_version,
        "target": host_target().name,
        "threads": get_num_threads(),
        "hash_seed": os.environ.get("PYTHONHASHSEED", "random"),
        "command": sys.argv,
    }
    writer, owner = TraceWriter(path, settings), os.getpid()
    recorder = Recorder(writer)
    modes.stack = modes.stack.plus(recorder)
    hook = register_optimizer_step_post_hook(recorder.next_step)

    def stop() -> None:
        modes.stack = modes.stack.minus(recorder)
        hook.remove()

    def finish() -> None:
        stop()
        if os.getpid() == owner:
            writer.close()

    # A forked child must write neither its own operators nor a copy of our buffer.
    os.register_at_fork(before=writer.flush, after_in_child=stop)
    atexit.register(finish)
