"""The copies on either side of a transfer, planned once. A training step makes hundreds, most of them small."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from evenflame._codegen.buffers import ALIGNMENT, Argument, round_up
from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.heap import allocate
from evenflame._codegen.program import Program
from evenflame._codegen.targets import host_target
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, tensor_type
from evenflame._kernels.copy import copy
from evenflame.distributed._exchange import LARGEST_AWAITED_ENCLOSURE, LARGEST_ENCLOSURE, Parcel, Round
from evenflame.distributed.tensor._geometry import Box

_SOURCE, _RESULT, _STAGING = range(3)
_Run = tuple[int, int, int]
"""One of those three, and the offset and size of some bytes in it."""


class Route:
    """Boxes of `source` go to other ranks, and boxes of `result` come from them, with their dimensions in `order`.

    A box that is one run of memory travels as it lies. The others pass through a staging buffer.
    """

    def __init__(
        self,
        source: TensorType,
        result: TensorType,
        order: Sequence[int],
        sends: Mapping[int, Box],
        receives: Mapping[int, Box],
        me: int,
    ) -> None:
        self._dtype, self._order, self._staging_size = source.dtype, order, 0
        held, made = source.buffer(Argument(_SOURCE)), result.buffer(Argument(_RESULT))
        packing, unpacking, packed = Plan(host_target()), Plan(host_target()), dict[Box, _Run]()
        self._outgoing, self._incoming = dict[int, _Run](), dict[int, _Run]()
        for member, box in sends.items():
            if member == me:
                copy(packing, self._window(held, box), self._window(made, receives[me]))
                continue
            if box not in packed:
                packed[box], dense = self._as_run(_SOURCE, window := self._window(held, box))
                copy(packing, window, dense)
            self._outgoing[member] = packed[box]
        for member, box in receives.items():
            if member != me:
                self._incoming[member], dense = self._as_run(_RESULT, window := self._window(made, box))
                copy(unpacking, dense, window)
        self._pack, self._unpack = (Program(plan, 3) if plan.launches else None for plan in (packing, unpacking))

    def _window(self, buffer: Buffer, box: Box) -> Buffer:
        for dim, run in enumerate(box):
            buffer = buffer.narrow(dim, run.start, len(run))
        return buffer.permute(*self._order)

    def _as_run(self, region: int, window: Buffer) -> tuple[_Run, Buffer]:
        size = window.numel * self._dtype.itemsize
        if window.is_contiguous:
            return (region, window.offset, size), window
        offset, dense = self._staging_size, tensor_type(self._dtype, window.shape).buffer(Argument(_STAGING))
        self._staging_size += round_up(size, ALIGNMENT)
        return (_STAGING, offset, size), dense.strided(dense.shape, dense.strides, offset // self._dtype.itemsize)

    def rounds(self, source: Tensor, result: Tensor, is_awaited: bool = False) -> Iterator[Round]:
        source._expose()
        staging = allocate(self._staging_size) if self._staging_size else (None, 0)
        starts = source._storage.address + source._offset, result._storage.address + result._offset, staging[1]
        owners = source._storage.owner, result._storage.owner, staging[0]  # `fully_shard` may release the source.
        if self._pack is not None:
            self._pack.run_on(starts)
        outgoing, incoming = dict[int, Parcel](), dict[int, Parcel]()
        enclosed = LARGEST_AWAITED_ENCLOSURE if is_awaited else LARGEST_ENCLOSURE
        for parcels, runs in ((outgoing, self._outgoing), (incoming, self._incoming)):
            for member, (region, offset, size) in runs.items():
                parcels[member] = Parcel(starts[region] + offset, size, owners, enclosed)
        yield Round(outgoing, incoming)
        if self._unpack is not None:
            self._unpack.run_on(starts)
