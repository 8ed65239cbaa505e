"""Choose the symbols of a family from its first recording alone, so that a second size need not wait for a plan.

An integer is taken to vary if it is a size of some tensor, and the shape rules let it change along with the inputs'
sizes. A wrong choice is harmless: a later recording joins the family only if it fits in every integer, and otherwise
starts its own.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from evenflame._compiler.jit.families import Family, Pattern, RefusesSymbols, places_of_results, symbolic_recording
from evenflame._compiler.jit.outlines import leading_sizes, source_spans, split_head
from evenflame._compiler.jit.recording import Recording, Request
from evenflame._compiler.runtime.free_dims import FreeDims
from evenflame._core.execution import Runner
from evenflame._core.size_algebra import SizeEnvironment

_SMALLEST_SIZE = 5  # A smaller integer is as likely to be a stride, or the number of a dimension.
_FACTOR = 1009  # A prime that divides no layer's width, so that no other size can make up for it in a product.


def first_family(request: Request, integers: bytes) -> Family | None:
    """It is compiled and bound to its weights here. None if no integer may vary."""
    recording, choices = request.recording, request.choices
    steady = set(choices.candidates) - set(choices.doubtful)
    inputs = {at for at, x in enumerate(request.sources) if at not in steady and id(x._storage) not in request.weights}
    if (pattern := _likely_pattern(recording, np.frombuffer(integers, np.int64), inputs, request.alive)) is None:
        return None
    family = Family(recording, request.alive, request.keeps_layouts, pattern)
    sizes = set((pattern.sizes_in(pattern.example) or {}).values())
    # A size can be an operand too, as in `x / len(x)`, and must then be an input of the graph.
    family.release_numbers([None if x in sizes and x >= _SMALLEST_SIZE else x for x in recording.numbers])
    return family if family.bound(recording, request.sources, recording.numbers, choices) else None


def _likely_pattern(
    recording: Recording, integers: np.ndarray, inputs: Collection[int], alive: Collection[int]
) -> Pattern | None:
    """`inputs` has the positions of the tensors from outside whose sizes may change."""
    may_vary = (integers >= _SMALLEST_SIZE) | ((integers > 1) & leading_sizes(recording))
    for position, span in enumerate(source_spans(recording.steps)):
        may_vary[span] &= position in inputs
    given = {size for at in inputs for size in recording.externals[at].shape}
    # The place of a last item, and the size after one is appended.
    given |= {size + step for size in given if size > _SMALLEST_SIZE for step in (-1, 1)}
    # A size that no input has may show in a result, as the capacity of a cache does in the call that makes it.
    for at, index in places_of_results(recording, set(alive)):
        given.update(recording.heads[at].output_types[index].shape)
    made = {x for head in set(recording.heads) if isinstance(head, Runner) for x in head.output_types}
    values = given | {size for x in made for size in x.shape}

    while (varying := may_vary & np.isin(integers, list(values))).any():
        labels = np.full(len(integers), -1)
        labels[varying] = np.unique(integers[varying], return_inverse=True)[1]
        pattern = Pattern(integers, labels)
        try:
            constants = _constants_among(recording, pattern, given)
        except RefusesSymbols as refusal:
            # Its integers are settings that happen to equal some size, as a quantized weight's group size may.
            if not (varying & (settings := _integers_of_steps_like(recording, *refusal.args))).any():
                return None
            may_vary &= ~settings
            continue
        except Exception:  # Such as a formula with no value at a size that was tried. The call does not need this plan.
            return None
        if not constants:
            return pattern
        values -= constants
    return None


def _integers_of_steps_like(recording: Recording, head: Any) -> np.ndarray:
    outline, parts = split_head(head)[0], list(map(split_head, recording.heads))
    return np.repeat([own is outline for own, _ in parts], [len(integers) // 8 for _, integers in parts])


def _constants_among(recording: Recording, pattern: Pattern, given: Collection[int]) -> set[int]:
    """The values of the symbols that cannot change along with one of `given`.

    The weights' shapes decide most of them, alone or in a product, as they do the number and the width of heads.
    """
    environment = SizeEnvironment()
    try:
        symbolic_recording(recording, pattern.on_symbols(environment, pattern.example))
    finally:
        environment.close()
    free = FreeDims(environment)
    constants = set(free.example.values())
    for name in free.names:
        if (sizes := free.completed({name: _FACTOR * free.example[name]})) is not None:
            changed = {hint for other, hint in free.example.items() if sizes[other] != hint}
            constants -= set() if changed.isdisjoint(given) else changed
    return constants
