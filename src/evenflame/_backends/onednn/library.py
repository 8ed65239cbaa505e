"""Find oneDNN, and own the objects that it makes. Its wheel has no headers, so the constants are written here."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import importlib.metadata
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from evenflame._codegen.forking import cached_property
from evenflame._codegen.threads import get_num_threads

_FILE = "libdnnl.so.3"
_MOST_DIMS = 12
_OUT_OF_MEMORY, _INVALID, _UNIMPLEMENTED = 1, 2, 3
_CPU = _DEFAULT_STREAM = _ANY_LAYOUT = _USER_SCRATCHPAD = 1
_FLOAT32 = 3


class Argument(enum.IntEnum):
    SOURCE = 1
    DESTINATION = 17
    WEIGHTS = 33
    BIAS = 41
    SCRATCHPAD = 80
    DESTINATION_GRADIENT = 145
    WEIGHTS_GRADIENT = 161


class Unsupported(NotImplementedError):
    """oneDNN has no kernel for what it was asked."""


class Binding(ctypes.Structure):
    _fields_ = (("argument", c_int), ("memory", c_void_p))


def _candidates() -> Iterator[str]:
    if chosen := os.environ.get("EVENFLAME_ONEDNN"):
        yield chosen
        return
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        yield from (str(x.locate()) for x in importlib.metadata.files("onednn-cpu-gomp") or () if x.name == _FILE)
    yield from (os.path.join(sys.prefix, "lib", _FILE), _FILE)


@functools.cache
def library() -> ctypes.CDLL:
    problems = []
    for path in _candidates():
        try:
            found = ctypes.CDLL(path)
            found.dnnl_version.restype = POINTER(c_int * 3)
        except (OSError, AttributeError) as error:
            problems.append(str(error))
            continue
        if (major := found.dnnl_version().contents[0]) == 3:
            found.dnnl_primitive_desc_query_md.restype, found.dnnl_memory_desc_get_size.restype = c_void_p, c_size_t
            return found
        problems.append(f"{path} is version {major}")
    raise ImportError(
        f"oneDNN 3 was not found ({problems[0]}). On x86-64 run: pip install onednn-cpu-gomp, which needs the "
        f"system's libgomp. Otherwise install conda-forge's onednn, or set EVENFLAME_ONEDNN to the path of {_FILE}."
    )


def call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), name)(*arguments):
        kind = {_OUT_OF_MEMORY: MemoryError, _INVALID: Unsupported, _UNIMPLEMENTED: Unsupported}.get(status)
        raise (kind or RuntimeError)(f"oneDNN: {name} failed with status {status}.")


def use_our_thread_count() -> None:
    """OpenMP keeps a count for each calling thread."""
    if (setter := _thread_count_setter()) is not None:
        setter(get_num_threads())


@functools.cache
def _thread_count_setter() -> Any:
    return getattr(library(), "omp_set_num_threads", None)


class Handle:
    """An object of oneDNN's, which `function` makes and which is destroyed with this."""

    def __init__(self, kind: str, function: str, *arguments: Any) -> None:
        self._as_parameter_ = pointer = c_void_p()
        call(function, byref(pointer), *arguments)
        weakref.finalize(self, getattr(library(), f"dnnl_{kind}_destroy"), pointer).atexit = False


@functools.cache
def engine() -> Handle:
    return Handle("engine", "dnnl_engine_create", _CPU, c_size_t(0))


def new_stream() -> Handle:
    return Handle("stream", "dnnl_stream_create", engine(), _DEFAULT_STREAM)


@functools.cache
def attributes() -> Handle:
    """The library's own scratch memory belongs to the thread that made a kernel, so we bring ours."""
    made = Handle("primitive_attr", "dnnl_primitive_attr_create")
    call("dnnl_primitive_attr_set_scratchpad_mode", made, _USER_SCRATCHPAD)
    return made


def dims(sizes: Sequence[int]) -> Any:
    return (c_int64 * _MOST_DIMS)(*sizes)


class Layout(Handle):
    """How an array of float32 lies in memory."""

    def __init__(self, function: str, *arguments: Any) -> None:
        super().__init__("memory_desc", f"dnnl_memory_desc_{function}", *arguments)

    @staticmethod
    def strided(shape: Sequence[int], strides: Sequence[int]) -> Layout:
        return Layout("create_with_strides", len(shape), dims(shape), _FLOAT32, dims(strides))

    @staticmethod
    def left_open(shape: Sequence[int]) -> Layout:
        return Layout("create_with_tag", len(shape), dims(shape), _FLOAT32, _ANY_LAYOUT)

    @cached_property
    def size(self) -> int:
        return int(library().dnnl_memory_desc_get_size(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and bool(library().dnnl_memory_desc_equal(self, other))

    def __hash__(self) -> int:
        return self.size
