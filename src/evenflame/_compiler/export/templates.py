"""Graphs for every allowed size, inferred from graphs captured at many sizes.

Capturing computes nothing, so it is cheap at any size. Where all captures in a box of sizes have one skeleton, each
number in it gets a formula that reproduces all of them. Where two differ, the box is cut at the size that divides them.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from evenflame._compiler.export.formulas import Formula, Samples, fit
from evenflame._compiler.export.signature import Range, Sizes

Box = dict[str, Range]

_MOST_BOXES = 48
_NEAR_THE_LEAST = (0, 1, 2, 3, 4, 5, 6, 7, 9, 12)
_SPREAD = (16, 17, 31, 32, 63, 64, 65, 101, 128, 257, 1024, 1031)
_JOINT_PROBES = 8


class DynamicShapeError(RuntimeError):
    """A model does not allow the sizes that `dynamic_shapes` declares."""

    __module__ = "evenflame.export"


class Sample(NamedTuple):
    """One capture: its skeleton, with each number taken out; or else the error that the model raised."""

    skeleton: Any
    numbers: list[float]
    owners: list[tuple[int, str]]
    """For each number, how many values come before its node, and that node's name."""
    shapes: list[tuple[int, ...]]
    error: Exception | None = None


class Template(NamedTuple):
    box: Box
    skeleton: Any
    formulas: list[Formula]

    def covers(self, sizes: Sizes) -> bool:
        return all(
            least <= sizes[dim] and (most is None or sizes[dim] <= most) for dim, (least, most) in self.box.items()
        )


def sizes_text(sizes: Sizes) -> str:
    return ", ".join(f"{dim}={size}" for dim, size in sizes.items())


class Prober:
    """`far` stands in for no limit, and `landmarks` are sizes that the model's code mentions."""

    def __init__(self, capture: Callable[[Sizes], Sample], example: Sizes, far: int, landmarks: Iterable[int]) -> None:
        self._capture, self.example, self.far = capture, example, far
        self.landmarks = {size + step for size in landmarks for step in (-1, 0, 1)}
        self._samples: dict[tuple[int, ...], Sample] = {}
        self.templates: list[Template] = []
        self.refusals: list[tuple[Box, Sizes, Exception]] = []
        """The boxes in which the model raises."""

    def sample(self, sizes: Sizes) -> Sample:
        if (key := tuple(sizes.values())) not in self._samples:
            self._samples[key] = self._capture(sizes)
        return self._samples[key]

    def cover(self, whole: Box) -> None:
        boxes = [whole]
        while boxes:
            box = boxes.pop()
            if (cut := self._cover_at_once(box)) is None:
                continue
            dim, last, reason = cut
            boxes += [box | {dim: (last + 1, box[dim][1])}, box | {dim: (box[dim][0], last)}]
            if len(boxes) + len(self.templates) + len(self.refusals) > _MOST_BOXES:
                raise DynamicShapeError(
                    f"export: {dim} cannot be dynamic, because {reason}. The model may loop over that size, branch "
                    "on it, or make tensors from Python data that depends on it. Narrow its range, leave it static, "
                    "or use evenflame.compile."
                )

    def _cover_at_once(self, box: Box) -> tuple[str, int, str] | None:
        """Add the box's template. Or else say where to cut it: a dim, the last size of the lower part, and why."""
        base = {dim: self._inside(self.example[dim], box[dim]) for dim in box}
        probes, first = list[Sizes]([base]), self.sample(base)
        for sizes in self._probes(box, base):
            if self.sample(sizes).skeleton != first.skeleton:
                return self._boundary(base, sizes)
            probes.append(sizes)
        if first.error is not None:
            self.refusals.append((box, base, first.error))
            return None
        formulas, failure = self._formulas(probes)
        if failure is None:
            self.templates.append(Template(box, first.skeleton, formulas))
            return None
        # Sizes of 0 and 1 often follow other rules, and a short range can be taken size by size.
        for dim, (least, most) in box.items():
            if least != most and (least < 2 or (most is not None and most - least < _MOST_BOXES // 2)):
                return dim, least, failure
        raise DynamicShapeError(f"export: {failure}. Leave that size static, or use evenflame.compile.")

    def _inside(self, size: int, range: Range) -> int:
        return max(range[0], size if range[1] is None else min(size, range[1]))

    def _probes(self, box: Box, base: Sizes) -> Iterator[Sizes]:
        """Small ones first, so that a model which loops over a size is caught before it loops for long."""
        choices = {}
        for dim, (least, most) in box.items():
            end = max(self.far, 2 * least + 1, 2 * base[dim]) if most is None else most
            near = [*(least + step for step in _NEAR_THE_LEAST), base[dim] - 1, base[dim] + 1, end - 1, end]
            choices[dim] = sorted({size for size in (*near, *_SPREAD, *self.landmarks) if least <= size <= end})
        yield from ({**base, dim: size} for size, dim in sorted((size, dim) for dim in box for size in choices[dim]))
        if sum(len(sizes) > 1 for sizes in choices.values()) > 1:
            moderate = {dim: [x for x in sizes if x <= max(sizes[0], _SPREAD[-1])] for dim, sizes in choices.items()}
            chooser = random.Random(0)
            yield from ({dim: sizes[end] for dim, sizes in moderate.items()} for end in (0, -1))
            yield {dim: self._inside(max(base.values()) + 1, box[dim]) for dim in box}
            for _ in range(_JOINT_PROBES):
                yield {dim: sizes[int(chooser.random() * len(sizes))] for dim, sizes in moderate.items()}

    def _boundary(self, base: Sizes, other: Sizes) -> tuple[str, int, str]:
        skeleton = self.sample(base).skeleton
        for dim in base:
            if self.sample(moved := {**base, dim: other[dim]}).skeleton != skeleton:
                break
            base = moved
        same, different = base[dim], other[dim]
        while abs(same - different) > 1:
            middle = (same + different) // 2
            is_same = self.sample({**base, dim: middle}).skeleton == skeleton
            same, different = (middle, different) if is_same else (same, middle)
        sides = [{**base, dim: size} for size in (same, different)]
        error = next((x for sizes in sides if (x := self.sample(sizes).error)), None)
        reason = f"the model does other things at {sizes_text(sides[1])} than at {sizes_text(sides[0])}"
        return dim, min(same, different), reason + (f", and raises {error!r} at one of them" if error else "")

    def _formulas(self, probes: list[Sizes]) -> tuple[list[Formula], str | None]:
        samples = [self.sample(sizes) for sizes in probes]
        atoms: dict[Samples, Formula] = {}

        def learn(values: Samples, formula: Formula) -> None:
            if len(set(values)) > 1:
                atoms.setdefault(values, formula)

        for dim in probes[0]:
            learn(tuple(sizes[dim] for sizes in probes), ["dim", dim])
        formulas, known, values_seen = [], dict[str, Formula](), 0
        for (values_before, name), numbers in zip(
            samples[0].owners, zip(*(x.numbers for x in samples), strict=True), strict=True
        ):
            for value in range(values_seen, values_before):
                for at, lengths in enumerate(zip(*(x.shapes[value] for x in samples), strict=True)):
                    learn(lengths, ["size", value, at])
            values_seen = values_before
            if (key := repr(numbers)) not in known:
                known[key] = fit(numbers, atoms)
            if known[key] is None:
                cases = {number: sizes for sizes, number in zip(probes, numbers, strict=True)}
                shown = "; ".join(f"{number} at {sizes_text(sizes)}" for number, sizes in list(cases.items())[:3])
                return [], f"a number in {name} follows the sizes by no formula that is known ({shown})"
            formulas.append(known[key])
        return formulas, None
