"""Run a depthwise convolution and its neighbours a band of lines at a time.

It does so little arithmetic that memory limits it, so what passes between them should never leave the cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from evenflame._codegen.buffers import Buffer, Region
from evenflame._codegen.cpu_caches import cache_bytes
from evenflame._codegen.plan import Plan
from evenflame._codegen.symbolic import is_symbolic, typical
from evenflame._codegen.threads import get_num_threads
from evenflame._compiler.ir.fused import WithEpilogue, main_of
from evenflame._compiler.ir.graph import Graph, Node, Result
from evenflame._compiler.ir.sizes import with_sizes
from evenflame._core.primitive import Primitive
from evenflame._core.types import TensorType, channels_last_order
from evenflame._ops.convolution.primitives import Convolution

# A band that fitted in a smaller L2 cache would be so thin that it is better to aim at L3.
_BYTES_PER_THREAD = 800 << 10 if cache_bytes(2) >= 1 << 20 else 2 << 20
_MOST_REPEATED_LINES = 1 / 4
_FEWEST_IMAGES_TO_REPLAN = 8  # Bands are planned again for each size of image, which takes as long as running a few.
_FILTER_OPERANDS = 2  # The weight and the bias. Any after them belong to an epilogue.


class _Step(NamedTuple):
    primitive: Any
    operand_count: int
    """Without its input."""
    result: TensorType
    taps: tuple[int, ...]

    @property
    def main(self) -> Convolution:
        return cast(Convolution, main_of(self.primitive))

    def source_lines(self, lines: range) -> range:
        """Those that it reads to make `lines`, padding included."""
        window = self.main.window
        first, last = (line * window.stride[0] - window.padding[0] for line in (lines[0], lines[-1]))
        return range(first, last + window.reach(self.taps)[0])

    def with_top_padding(self, size: int) -> Any:
        window = self.main.window
        main = replace(self.main, window=window._replace(padding=(size, *window.padding[1:])))
        return replace(self.primitive, main=main) if isinstance(self.primitive, WithEpilogue) else main


@dataclass(frozen=True)
class InBands(Primitive):
    """Convolutions that feed each other. A band has `images` images, and `height` lines of the last result."""

    steps: tuple[_Step, ...] = field(repr=False)
    images: int
    height: int

    @property
    def name(self) -> str:
        return " > ".join(step.primitive.name for step in self.steps)

    def infer(self, *operands: Any) -> TensorType:
        return self.steps[-1].result

    def overwritable(self, count: int) -> Sequence[int]:
        return ()

    def lower(self, plan: Plan, x: Buffer, *operands: Any, out: Buffer) -> None:
        tallest = [len(lines) for lines in _lines_made(self.steps, range(self.height), is_clipped=False)]
        between = [
            _band_of(plan, step.result, self.images, lines)
            for step, lines in zip(self.steps[:-1], tallest, strict=False)
        ]
        rest = iter(operands)
        own = [list(itertools.islice(rest, step.operand_count)) for step in self.steps]
        whole, left_over = divmod(x.shape[0], self.images)
        for first, images, repeats in (0, self.images, whole), (whole * self.images, left_over, 1):
            if not images:
                continue
            with _Repeated(plan, first, images, repeats) as part:
                given = [
                    [
                        *xs[:_FILTER_OPERANDS],
                        *(
                            part(y.expand(step.result.shape)) if isinstance(y, Buffer) else y
                            for y in xs[_FILTER_OPERANDS:]
                        ),
                    ]
                    for step, xs in zip(self.steps, own, strict=True)
                ]
                source, result, bands = part(x), part(out), [band.narrow(0, 0, images) for band in between]
                for top in range(0, out.shape[2], self.height):
                    lines = range(top, min(top + self.height, out.shape[2]))
                    self._lower_band(plan, source, given, [*bands, result.narrow(2, top, len(lines))], lines)

    def _lower_band(self, plan: Plan, x: Buffer, operands: list[list[Any]], places: list[Buffer], last: range) -> None:
        first = 0
        for step, own, place, lines in zip(self.steps, operands, places, _lines_made(self.steps, last), strict=True):
            wanted, out = step.source_lines(lines), place.narrow(2, 0, len(lines))
            start = max(wanted.start, first)
            source = x.narrow(2, start - first, min(wanted.stop, first + x.shape[2]) - start)
            extras = (
                y.narrow(2, lines.start, len(lines)) if isinstance(y, Buffer) else y for y in own[_FILTER_OPERANDS:]
            )
            step.with_top_padding(start - wanted.start).lower(plan, source, *own[:_FILTER_OPERANDS], *extras, out=out)
            x, first = out, lines.start


class _Repeated:
    """Plan for some images, and repeat those launches for the following ones: planning each would be slow."""

    def __init__(self, plan: Plan, first: int, images: int, repeats: int) -> None:
        self._plan, self._start, self._first, self._images, self._repeats = (
            plan,
            len(plan.launches),
            first,
            images,
            repeats,
        )
        self._stands_for: dict[Region | None, Buffer] = {}

    def __enter__(self) -> _Repeated:
        return self

    def __call__(self, whole: Buffer) -> Buffer:
        """The part of `whole` that belongs to the images at hand."""
        self._stands_for[region := Region()] = whole
        return replace(whole, region=region).narrow(0, self._first, self._images)

    def __exit__(self, *error: object) -> None:
        once = self._plan.launches[self._start :]
        self._plan.launches[self._start :] = [
            replace(
                launch, call=replace(launch.call, words=tuple(self._moved(*word, turn) for word in launch.call.words))
            )
            for turn in range(self._repeats)
            for launch in once
        ]

    def _moved(self, region: Region | None, offset: int, turn: int) -> tuple[Region | None, int]:
        if (whole := self._stands_for.get(region)) is None:
            return region, offset
        return whole.region, offset + turn * self._images * whole.strides[0] * whole.element.size


def _band_of(plan: Plan, whole: TensorType, images: int, lines: int) -> Buffer:
    band = whole.new((images, whole.shape[1], min(lines, whole.shape[2]), *whole.shape[3:]))
    return band.in_order(channels_last_order(band.ndim)).buffer(plan.temporary(band.dtype._scalar, band.shape).region)


def _lines_made(steps: Sequence[_Step], last: range, *, is_clipped: bool = True) -> list[range]:
    """The lines of each step's result that the `last` lines need."""
    made = [last]
    for earlier, step in reversed(list(itertools.pairwise(steps))):
        lines = step.source_lines(made[0])
        made.insert(0, range(max(lines.start, 0), min(lines.stop, earlier.result.shape[2])) if is_clipped else lines)
    return made


def _divided(steps: tuple[_Step, ...]) -> InBands | None:
    images, _, height, *_ = steps[-1].result.shape
    shares = sum(step.result.extent for step in steps[:-1]) / (_BYTES_PER_THREAD * get_num_threads())
    if shares <= 1.5:
        return None
    if shares <= 1.5 * images:
        return InBands(steps, max(int(images / shares), 1), height)
    # Lines where bands meet are computed twice.
    for bands in range(min(math.ceil(shares / images), height), 0, -1):
        lines = -(-height // bands)
        made = len(_lines_made(steps, range(lines), is_clipped=False)[0])
        if bands == 1 or made * height <= (1 + _MOST_REPEATED_LINES) * lines * steps[0].result.shape[2]:
            break
    return InBands(steps, 1, lines)


def _can_be_banded(node: Node | None) -> bool:
    if node is None or node.is_folded or not isinstance(main := main_of(node.primitive), Convolution):
        return False
    x, weight = node.values[:2]
    reach, paddings = main.window.reach(weight.type.shape[2:])[0], (main.window.padding[0], main.padding_after[0])
    # A band would shift Winograd's squares.
    return (
        weight.is_constant
        and typical(x.type.numel) > 0
        and not main.window.square
        and (typical(x.type.shape[0]) >= _FEWEST_IMAGES_TO_REPLAN or not any(map(is_symbolic, x.type.shape[2:])))
        and all(not is_symbolic(size) and 0 <= size < reach for size in paddings)
    )


def run_in_bands(graph: Graph) -> None:
    users, joined = graph.users(), dict[Node, Node | None]()

    def feeds(node: Node, following: Node | None) -> bool:
        is_private = (
            following is not None and users[node.results[0]] == [following] and following.operands[0] is node.results[0]
        )
        return is_private and node not in joined and _can_be_banded(node) and _can_be_banded(following)

    for node in graph.nodes:
        if (
            node in joined
            or not _can_be_banded(node)
            or typical(node.values[1].type.shape[1]) != 1
            or typical(node.values[0].type.shape[1]) == 1
        ):
            continue
        x, following = node.values[0], next(iter(users[node.results[0]]), None)
        chain = [x.node] if isinstance(x, Result) and feeds(x.node, node) else []
        chain += [node, following] if following and feeds(node, following) else [node]
        steps = tuple(
            _Step(y.primitive, len(y.operands) - 1, y.results[0].type, y.values[1].type.shape[2:]) for y in chain
        )
        # Bands that suit typical sizes are right at any.
        if primitive := _divided(with_sizes(steps, typical)):
            primitive = replace(primitive, steps=steps)
            operands = [chain[0].operands[0], *(y for link in chain for y in link.operands[1:])]
            merged = Node.taking_over(chain[-1].results, primitive, operands)
            joined |= dict.fromkeys(chain) | {chain[-1]: merged}
    graph.nodes = [kept for node in graph.nodes if (kept := joined.get(node, node))]
