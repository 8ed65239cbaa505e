"""Pack constants once, into the forms that kernels read, and share those among all plans that need them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from evenflame._codegen.buffers import Buffer, Region
from evenflame._codegen.heap import allocate
from evenflame._codegen.plan import Derived, Plan
from evenflame._codegen.program import Program
from evenflame._codegen.scalars import Scalar
from evenflame._codegen.targets import Target
from evenflame._codegen.weak import WeakValues
from evenflame._core.tensor import Tensor


class PackingPlan(Plan):
    """Keeps only what is derived from constants, and each such thing once. The rest is derived on every run."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.constant_regions: set[Region] = set()
        self.packed_forms: dict[Hashable, Buffer] = {}

    def derived(
        self,
        source: Buffer,
        key: Hashable,
        element: Scalar,
        shape: Sequence[int],
        fill: Callable[[Plan, Buffer, Buffer], None],
    ) -> Buffer:
        if source.region not in self.constant_regions:
            result = self.temporary(element, shape)
            fill(self, source, result)
            return result
        identity = source, key, element, tuple(shape)
        if identity not in self.packed_forms:
            self.packed_forms[identity] = super().derived(source, key, element, shape, fill)
        return self.packed_forms[identity]


class Packed:
    def __init__(self, size: int) -> None:
        self.owner, self.address = allocate(size)


_packed: WeakValues[Hashable, Packed] = WeakValues()


def pack(region: Derived, maker: Program, source: Callable[[], Tensor], identity: Hashable) -> Packed:
    """`identity` says how the source is made, and from which contents."""
    key = identity, region.key, region.source.offset
    if (packed := _packed.get(key)) is None:
        packed, tensor = Packed(region.size), source()
        maker.run(tensor._storage.address + tensor._offset + region.source.offset, packed.address)
        packed = _packed.setdefault(key, packed)
    return packed
