"""Running one call on each rank's pieces, once it is decided how to cut it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from evenflame._core.execution import Destination, Runner
from evenflame._core.primitive import Primitive
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import TensorType
from evenflame.distributed._unrecorded import run_unrecorded, unrecorded
from evenflame.distributed.device_mesh import DeviceMesh
from evenflame.distributed.tensor._dtensor import DTensor, assemble, laid_out, local_of
from evenflame.distributed.tensor._geometry import Placements, box_of, local_shape, piece_type, sizes_of, window
from evenflame.distributed.tensor._layout import Layout, move_between
from evenflame.distributed.tensor._moves import Transfer


def own_part(primitive: Primitive, shape: Sequence[int], mesh: DeviceMesh, placements: Placements) -> Primitive:
    """The primitive that makes this rank's piece, where the first result has that shape and those placements."""
    box = box_of(shape, mesh, placements)
    return primitive.part(shape, [run.start for run in box], sizes_of(box))


def local_type(whole: TensorType) -> TensorType:
    place = whole.place
    assert isinstance(place, Layout)
    return piece_type(whole, local_shape(whole.shape, place.mesh, place.placements))


class WritingRunner(Runner):
    """Reaches given tensors by making new results and moving them there."""

    def fill(self, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        made = self.run(operands)
        for target, x in zip(results, (made,) if self.single else made, strict=True):
            move = move_between(x._type, x._type.place, target._type.place)
            with unrecorded():
                local_of(target).copy_(local_of(x) if move is None else move(local_of(x)))
            note_write(target)


def note_write(target: Tensor) -> None:
    if isinstance(target, DTensor):
        if target._mirror is not None:
            target._mirror.write_back()
        target._storage.writes += 1  # type: ignore[attr-defined]


class PieceRunner(WritingRunner):
    """`wanted` is the layout that each operand must have, and the types in `inferred` say how the results then lie."""

    def __init__(
        self,
        primitive: Primitive,
        operands: Sequence[TensorType | None],
        wanted: Sequence[Layout],
        inferred: Any,
        destinations: Sequence[Destination] | None,
    ) -> None:
        super().__init__(inferred)
        moves = (x and move_between(x, x.place, layout) for x, layout in zip(operands, wanted, strict=True))
        self.moves = [(at, move) for at, move in enumerate(moves) if move]
        self.local_types = [local_type(x) for x in self.output_types]
        first, layout = self.output_types[0], self.output_types[0].place
        assert isinstance(layout, Layout)
        self.is_idle = not any(x.numel for x in self.local_types)
        if not self.is_idle:
            self.primitive = own_part(primitive, first.shape, layout.mesh, layout.placements)
        targets = zip(self.output_types, destinations or (), strict=False)
        onward = [(at, move_between(x, x.place, target.place)) for at, (x, (target, _)) in enumerate(targets)]
        self.gathers = [(at, move) for at, move in onward if isinstance(move, Transfer) and move.own is not None]
        """A target that is to be whole gets this rank's piece in place, and the other ranks' pieces around it."""
        self.writes_directly = len(self.gathers) == sum(move is not None for _, move in onward)

    def pieces(self, operands: Sequence[Any]) -> list[Any]:
        pieces = [(x._local if x._mirror is None else x._local_tensor) if type(x) is DTensor else x for x in operands]
        if self.moves:
            with unrecorded():
                for at, move in self.moves:
                    pieces[at] = move(pieces[at])
        return pieces

    def run(self, operands: Sequence[Any]) -> Any:
        pieces = self.pieces(operands)
        if self.is_idle:
            made = tuple(map(assemble, self.output_types, map(uninitialised, self.local_types)))
            return made[0] if self.single else made
        local = run_unrecorded(self.primitive, pieces)
        if self.single is None:
            return tuple(map(assemble, self.output_types, map(laid_out, local, self.local_types)))
        wanted = self.local_types[0]
        return assemble(self.single, local if local._type is wanted else laid_out(local, wanted))

    def fill(self, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        if not self.writes_directly:
            super().fill(operands, results)
            return
        pieces, targets = self.pieces(operands), tuple(map(local_of, results))
        with unrecorded():
            windows = list(targets)
            for at, gather in self.gathers:
                windows[at] = window(targets[at], gather.own or ())
            if not self.is_idle:
                self.primitive(*pieces, out=windows[0] if self.single else tuple(windows))
            for at, gather in self.gathers:
                gather.complete(targets[at])
        for target in results:
            note_write(target)
