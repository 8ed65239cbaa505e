"""Tensors' fingerprints, each remembered for as long as its bytes stay the same."""

from __future__ import annotations

import ctypes
import functools

from evenflame._codegen.buffers import Argument, Buffer
from evenflame._codegen.plan import Plan
from evenflame._codegen.program import Program
from evenflame._codegen.scalars import U64
from evenflame._codegen.targets import host_target
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.fingerprint import fingerprint


@functools.lru_cache(maxsize=4096)
def _program(type: TensorType) -> Program:
    plan = Plan(host_target())
    fingerprint(plan, type.buffer(Argument(0)), Buffer(Argument(1), U64, (), ()))
    return Program(plan, 2)


class Fingerprinter:
    def __init__(self) -> None:
        self._result = ctypes.c_uint64()
        self._address = ctypes.addressof(self._result)

    def __call__(self, x: Tensor) -> str:
        storage, type = x._storage, x._type
        if not type.numel:
            return "0"
        if (remembered := storage.derived) is None:
            remembered = storage.derived = {}
        # A fingerprint does not depend on the shape, so reshaping keeps it.
        key = (self, x._offset, type.dtype, type.numel) if type.is_contiguous else (self, x._offset, type)
        known: str | None = remembered.get(key)
        if known is None or storage.escaped:
            _program(type).run(storage.address + x._offset, self._address)
            known = remembered[key] = f"{self._result.value:016x}"
        return known
