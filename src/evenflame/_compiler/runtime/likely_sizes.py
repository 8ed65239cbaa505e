"""The sizes that a model is likely to be called with, given one at which it has been.

A plan makes its kernels for these during warm-up. They decide only when that work is done: any other size still runs,
and gets what it needs when it comes.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Mapping

from evenflame._codegen.symbolic import names_in
from evenflame._compiler.ir.fused import main_of
from evenflame._compiler.ir.graph import Graph
from evenflame._compiler.runtime.free_dims import FreeDims
from evenflame._core.size_algebra import Interval
from evenflame._core.types import TensorType
from evenflame._ops.convolution.primitives import Convolution

_LEAST_BYTES_OF_A_MODEL = 1 << 20
_LARGEST_SIZE_WITH_OWN_KERNELS = 16
_LONG = 1024
_GROWTH = 8
_IMAGE_GROWTH = 3
_STEP = 1.2
_MIXTURES = 128


def is_a_model(weights: Iterable[TensorType]) -> bool:
    """With few weights it is a small function, for which a longer warm-up would cost more than any later wait."""
    return sum(x.extent for x in weights) >= _LEAST_BYTES_OF_A_MODEL


def likely_ranges(graph: Graph, free: FreeDims, allowed: Mapping[str, Interval]) -> dict[str, Interval]:
    """For each free dim. A batch or a length may be anything, but an image is never a few pixels."""
    images = [node.values[0].type for node in graph.nodes if isinstance(main_of(node.primitive), Convolution)]
    sides = set(names_in(size for x in images if x.ndim > 3 for size in x.shape[2:]))
    ranges = {}
    for name in free.names:
        (least, most), hint = allowed[name], free.example[name]
        if name in sides:
            low, high = hint // _IMAGE_GROWTH, hint * _IMAGE_GROWTH
        else:
            low, high = 1, max(hint * _GROWTH, _LONG)
        if (low := max(low, least, 1)) <= (high := min(high, most)):
            ranges[name] = low, high
    return ranges


def likely_sizes(ranges: Mapping[str, Interval], example: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Each dim goes through its range while the others stay, are at their least, or move with it. Then they mix."""
    smallest = {name: least for name, (least, _) in ranges.items()}
    for name, (least, most) in ranges.items():
        for size in _ladder(least, most):
            yield {name: size}
            if len(ranges) > 1:
                yield smallest | {name: size}
                # Some keep their distance, as a text's length does from the place of its last token.
                yield {other: max(example[other] + size - example[name], smallest[other]) for other in ranges}
    chooser = random.Random(0)
    for _ in range(_MIXTURES if len(ranges) > 1 else 0):
        # Small sizes are likelier, and differ more in their kernels.
        yield {name: round(least * (most / least) ** chooser.random() ** 2) for name, (least, most) in ranges.items()}


def _ladder(least: int, most: int) -> Iterator[int]:
    size = least
    while size < most:
        yield size
        size = size + 1 if size <= _LARGEST_SIZE_WITH_OWN_KERNELS else math.ceil(size * _STEP)
    yield most
    # These are common, and kernels that need no remainder, or whose rows crowd the cache, treat them apart.
    yield from (1 << power for power in range(least.bit_length(), most.bit_length()))
