"""One of oneDNN's kernels, and the reorders that bring arrays to the layouts it wants."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple

from evenflame._backends.onednn import library as dnnl
from evenflame._backends.onednn.library import Argument, Handle, Layout
from evenflame._codegen.heap import allocate
from evenflame._core.tensor import Tensor

_LAYOUT_OF_ARGUMENT = 255


class Kernel:
    """Made by `dnnl_NAME_primitive_desc_create(*description)`, and called with an address for each of `arguments`."""

    def __init__(self, name: str, description: Sequence[Any], arguments: Sequence[Argument]) -> None:
        dnnl.use_our_thread_count()
        chosen = Handle("primitive_desc", f"dnnl_{name}_primitive_desc_create", *description, dnnl.attributes())
        self.name, self._primitive = name, Handle("primitive", "dnnl_primitive_create", chosen)
        self._stream, self._lock = dnnl.new_stream(), threading.Lock()
        query = dnnl.library().dnnl_primitive_desc_query_md
        codes = (*arguments, Argument.SCRATCHPAD)
        self.layouts = [Layout("clone", c_void_p(query(chosen, _LAYOUT_OF_ARGUMENT, code))) for code in codes]
        self._memories = [Handle("memory", "dnnl_memory_create", x, dnnl.engine(), None) for x in self.layouts]
        pairs = zip(codes, self._memories, strict=True)
        self._bindings = (dnnl.Binding * len(codes))(
            *(dnnl.Binding(code, memory._as_parameter_) for code, memory in pairs)
        )

    def __call__(self, *addresses: int) -> None:
        _owner, scratch = allocate(size) if (size := self.layouts[-1].size) else (None, 0)
        dnnl.use_our_thread_count()
        with self._lock:
            for memory, address in zip(self._memories, (*addresses, scratch), strict=True):
                dnnl.call("dnnl_memory_set_data_handle", memory, c_void_p(address))
            dnnl.call("dnnl_primitive_execute", self._primitive, self._stream, len(self._bindings), self._bindings)
            dnnl.call("dnnl_stream_wait", self._stream)


def _reorder(source: Layout, destination: Layout) -> Kernel | None:
    description = source, dnnl.engine(), destination, dnnl.engine()
    return None if source == destination else Kernel("reorder", description, (Argument.SOURCE, Argument.DESTINATION))


class Reordered(NamedTuple):
    """An operand in the layout that a kernel wants."""

    owner: object
    address: int


class Operation:
    """A kernel for tensors of the `given` layouts, of which the last is the result."""

    def __init__(self, name: str, description: Sequence[Any], given: Mapping[Argument, Layout]) -> None:
        self.arguments = list(given)
        self.kernel = Kernel(name, (dnnl.engine(), *description), self.arguments)
        *self._given, result = given.values()
        self._before = list(map(_reorder, self._given, self.kernel.layouts))
        self._after = _reorder(self.kernel.layouts[len(self._given)], result)

    def reordered(self, position: int, x: Tensor) -> Reordered:
        address, storage = x._storage.address + x._offset, x._storage
        if (reorder := self._before[position]) is None:
            return Reordered(storage.owner, address)
        # Weights are kept with their storage, which forgets them when it is written to.
        is_kept = self.arguments[position] is Argument.WEIGHTS and not storage.escaped
        if is_kept and storage.derived is None:
            storage.derived = {}
        kept = storage.derived if is_kept and storage.derived is not None else {}
        if (found := kept.get(key := (x._offset, self._given[position], self.kernel.layouts[position]))) is None:
            found = Reordered(*allocate(self.kernel.layouts[position].size))
            reorder(address, found.address)
            kept[key] = found
        return found

    def __call__(self, operands: Sequence[Tensor | Reordered], result: Tensor) -> None:
        ready = [x if isinstance(x, Reordered) else self.reordered(at, x) for at, x in enumerate(operands)]
        address = result._storage.address + result._offset
        _owner, direct = allocate(self._after.layouts[0].size) if self._after else (None, address)
        self.kernel(*(x.address for x in ready), direct)
        if self._after:
            self._after(direct, address)
