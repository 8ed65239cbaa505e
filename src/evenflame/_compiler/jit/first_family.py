"""Choose the symbols of a family from its first recording alone, so that a second size need not wait for a plan.

An integer is taken to vary if it looks like a size of an input or a result, and the shape rules let it. A wrong
choice is harmless: a later recording joins the family only if it fits in every integer, and otherwise starts its own.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from evenflame._codegen.symbolic import Evaluator, is_symbolic
from evenflame._compiler.jit.families import Family, Pattern, places_of_results, symbolic_recording
from evenflame._compiler.jit.outlines import source_spans
from evenflame._compiler.jit.recording import Recording, Request
from evenflame._core.size_algebra import SizeEnvironment

_SMALLEST_SIZE = 5  # A smaller integer is as likely to be the number of a dimension.


def first_family(request: Request, integers: bytes) -> Family | None:
    """It is compiled and bound to its weights here. None if no integer may vary."""
    recording, choices = request.recording, request.choices
    steady = set(choices.candidates) - set(choices.doubtful)
    inputs = {at for at, x in enumerate(request.sources) if at not in steady and id(x._storage) not in request.weights}
    values = {value for at in inputs for value in _lookalikes(recording.externals[at].shape)}
    # A size that no input has may show in a result, as the capacity of a cache does in the call that makes it.
    for at, index in places_of_results(recording, set(request.alive)):
        values.update(recording.steps[at][0].output_types[index].shape)
    if (pattern := _likely_pattern(recording, np.frombuffer(integers, np.int64), inputs, values)) is None:
        return None
    family = Family(recording, request.alive, request.keeps_layouts, pattern)
    sizes = pattern.sizes_in(pattern.example) or {}
    # A size can be an operand too, as in `x / len(x)`, and must then be an input of the graph.
    family.release_numbers([None if number in sizes.values() else number for number in recording.numbers])
    return family if family.bound(recording, request.sources, recording.numbers, choices) else None


def _likely_pattern(
    recording: Recording, integers: np.ndarray, inputs: Collection[int], values: set[int]
) -> Pattern | None:
    """`inputs` has the positions of the tensors from outside whose sizes may change."""
    may_vary = np.ones(len(integers), bool)
    for position, span in enumerate(source_spans(recording.steps)):
        may_vary[span] = position in inputs
    values = {value for value in values if value >= _SMALLEST_SIZE}
    while (varying := may_vary & np.isin(integers, list(values))).any():
        labels = np.full(len(integers), -1)
        labels[varying] = np.unique(integers[varying], return_inverse=True)[1]
        pattern = Pattern(integers, labels)
        try:
            held = _values_held_fixed(recording, pattern)
        except Exception:  # A shape rule that cannot work on symbols may fail in any way.
            return None
        if not held:
            return pattern
        values -= held
    return None


def _lookalikes(shape: tuple[int, ...]) -> set[int]:
    """Each size, the place of its last item, the size after one more is appended, and the rows of a flattened batch."""
    return {size + step for size in shape for step in (-1, 0, 1)} | {math.prod(shape[:2])}


def _values_held_fixed(recording: Recording, pattern: Pattern) -> set[int]:
    """Those that the weights' shapes decide, alone or in a product, as they do the number and the width of heads."""
    environment = SizeEnvironment()
    try:
        symbolic_recording(recording, pattern.on_symbols(environment, pattern.example))
    finally:
        environment.close()
    hints = {name: x.hint for name, x in environment.dims.items()}
    all_dims = Evaluator((), list(environment.finals.values()))
    equations = Evaluator([x for x in environment.conditions if x.relation == "=="], ())

    def may_change(name: str) -> bool:
        if (final := environment.finals[name]) is not environment.dims[name]:
            return is_symbolic(final)  # It follows others.
        doubled = dict(zip(hints, all_dims(hints | {name: 2 * hints[name]}) or (), strict=True))
        return equations(doubled) is not None

    return {hint for name, hint in hints.items() if not may_change(name)}
