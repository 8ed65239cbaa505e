"""The primitive calls that the operator table makes, with their data, to be replayed on another target."""

import struct
from dataclasses import dataclass

import numpy as np

import evenflame as ef
from evenflame._core.execution import lower_call
from evenflame._core.interpreters import Observer
from evenflame._core.modes import bypassing, interpreting
from evenflame._core.primitive import Primitive, View
from evenflame._core.types import CPU, NUMBER_TYPES


def _memory(tensor):
    return tensor._storage.as_bytes()[tensor._offset : tensor._offset + tensor._type.extent].tobytes()


@dataclass
class Call:
    name: str
    primitive: Primitive
    types: list
    operands: list
    """The bytes of each tensor, and each number as it is."""
    inferred: object
    expected: list

    def plan(self, target):
        return lower_call(target, self.primitive, self.types, self.inferred)

    def packed(self):
        """For each argument, its size and bytes, or -1 and a number's bits."""
        parts = [struct.pack("<qq", len(self.operands), len(self.expected))]
        for x in self.operands:
            if isinstance(x, bytes):
                parts.append(struct.pack("<q", len(x)) + x)
            else:
                parts.append(
                    struct.pack("<qd", -1, x) if isinstance(x, float) else struct.pack("<qQ", -1, (x or 0) % 2**64)
                )
        return b"".join(parts + [struct.pack("<q", x._type.extent) for x in self.expected])

    def matches(self, stream):
        """Read this call's results, and compare them with ours."""
        found = []
        for x in self.expected:
            memory = ef.from_numpy(np.frombuffer(stream.read(x._type.extent), np.uint8).copy())
            found.append(memory.view(x.dtype).as_strided(x.shape, x.stride()) if x.numel() else x)
        return list(map(ef.digest, found)) == list(map(ef.digest, self.expected))


class _Recorder(Observer):
    def __init__(self, name):
        self.name, self.calls = name, []

    def ran(self, primitive, operands, results, wrote):
        if isinstance(primitive, View) or any(x._type.place is not CPU for x in results):
            return
        with bypassing(Observer, grad=False):
            # Afresh, since a call in place has overwritten what it read.
            again = primitive(*operands)
        inferred = tuple(x._type for x in again) if isinstance(again, tuple) else again._type
        types = [x._type if isinstance(x, ef.Tensor) else NUMBER_TYPES.get(type(x)) for x in operands]
        data = [_memory(x) if isinstance(x, ef.Tensor) else x for x in operands]
        expected = list(again) if isinstance(again, tuple) else [again]
        self.calls.append(Call(f"{self.name}: {primitive.name}", primitive, types, data, inferred, expected))


def calls_of(name, work):
    recorder = _Recorder(name)
    with interpreting(recorder):
        work()
    return recorder.calls
