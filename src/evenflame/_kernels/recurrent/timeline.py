"""The time loop: one launch, with a round for each stage of each step.

Sequences are packed: step t has the rows from `starts[t]` to `starts[t + 1]`, longest sequence first.
A state has one row for each sequence, and a step leaves the rows of absent sequences alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from evenflame._codegen.builder import (
    I64,
    Buffer,
    Plan,
    Pointer,
    Value,
    cases,
    fail,
    kernel,
    loop,
    select,
    split_index,
    tasks,
    when,
)
from evenflame._codegen.threads import get_num_threads

_STEPS_WORTH_PACKING = 16
_ROWS_THAT_WAIT = 12


class Moment(NamedTuple):
    """The rows of one step, and which of the `parts` of a stage's work a task has."""

    start: Value
    rows: Value
    part: Value
    parts: Value

    def share(self, count: Value) -> tuple[Value, Value]:
        """This task's range of `count` items."""
        return split_index(count * self.part, self.parts)[0], split_index(count * (self.part + 1), self.parts)[0]


class Stage(Protocol):
    """A kernel argument."""

    def run(self, moment: Moment) -> None: ...


class Work(NamedTuple):
    """A stage, with what planning must know of one step of it."""

    stage: Stage
    parts: int
    cycles: float
    scratch: int = 0


def _mirrored(part: Value, parts: Value, threads: Value) -> Value:
    """The part at the other end of the same thread's share."""
    share = split_index((part + 1) * threads - 1, parts)[0]
    return split_index(parts * share, threads)[0] + split_index(parts * (share + 1), threads)[0] - 1 - part


@kernel
def _sweep(
    stages: tuple[Stage, ...], starts: Pointer, first_step: Value, direction: Value, parts: Value, threads: Value
) -> None:
    for task in tasks():
        turn, part = split_index(task, parts)
        steps_done, stage = split_index(turn, len(stages))
        bounds = starts + (first_step + direction * steps_done)
        rows = bounds[1] - bounds[0]
        # Few rows wait on the weights. Every other step starts with those that the last one left in the cache.
        turns_back = ((steps_done & 1) == 1) & (rows <= _ROWS_THAT_WAIT)
        moment = Moment(bounds[0], rows, select(turns_back, _mirrored(part, parts, threads), part), parts)
        for position in cases(stage, range(len(stages))):
            stages[position].run(moment)


@kernel
def _even_starts(starts: Pointer, count: Value, batch: Value) -> None:
    for step in loop(count):
        starts[step] = step * batch


@kernel
def _find_starts(sizes: Pointer, stride: Value, starts: Pointer, steps: Value, batch: Value, rows: Value) -> None:
    starts[0] = 0
    for step in loop(steps):
        size = sizes[step * stride]
        with when((size < 0) | (size > batch)):
            fail()
        starts[step + 1] = starts[step] + size
    with when(starts[steps] != rows):
        fail()


class Timeline(NamedTuple):
    starts: Any
    steps: int
    is_reversed: bool

    @staticmethod
    def of(plan: Plan, rows: int, batch: int, batch_sizes: Buffer | None, is_reversed: bool) -> Timeline:
        """Without `batch_sizes`, every step has the whole batch."""
        if batch_sizes is None:
            starts = plan.temporary(I64, (rows // batch + 1,))
            plan.launch(_even_starts(starts, starts.numel, batch))
            return Timeline(starts, rows // batch, is_reversed)
        (steps,), starts = batch_sizes.shape, plan.temporary(I64, (batch_sizes.numel + 1,))
        message = f"rnn: batch_sizes must lie between 0 and the batch of {batch}, and add up to the {rows} packed rows."
        call = _find_starts(batch_sizes, batch_sizes.strides[0], starts, steps, batch, rows)
        plan.launch(call, error=lambda _: RuntimeError(message))
        return Timeline(starts, steps, is_reversed)

    @property
    def is_short(self) -> bool:
        """Whether packing the weights would be much of the work, so that even training should keep them packed."""
        return self.steps < _STEPS_WORTH_PACKING

    def backwards(self) -> Timeline:
        return self._replace(is_reversed=not self.is_reversed)

    def sweep(self, plan: Plan, works: Sequence[Work]) -> None:
        """Plan the stages, one after another, for each step in turn."""
        parts = max(work.parts for work in works)
        order = (self.steps - 1, -1) if self.is_reversed else (0, 1)
        plan.launch(
            _sweep([work.stage for work in works], self.starts, *order, parts, min(parts, get_num_threads())),
            rounds=self.steps * len(works),
            tasks=parts,
            cost=sum(work.cycles for work in works) / (parts * len(works)),
            scratch=max(work.scratch for work in works),
        )
