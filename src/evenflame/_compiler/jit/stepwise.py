"""Run a recording one call at a time, as eager mode would have. This is how a failed graph is made good."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from evenflame._compiler.jit.recording import Recording
from evenflame._compiler.tracing.trace import Window
from evenflame._core.execution import KernelRunner, Runner
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, make_tensor


def run_stepwise(recording: Recording, alive: Sequence[int]) -> None:
    """Give memory to the storages in `alive`, and make the writes. Raise the first call's error, if one fails.

    Eager mode would have stopped at that call, so nothing older than it is overwritten afterwards. But the Python
    went on, and may have kept later results, such as a table that it built on first use. Those are still computed,
    unless they depend on the failed call.
    """
    run = _Run(recording, alive)
    last_use = {number: at for at, step in enumerate(recording.steps) for number in _operands_of(step)}
    for at, step in enumerate(recording.steps):
        first_made = len(run.tensors)
        run.take(step)
        for number in (*_operands_of(step), *range(first_made, len(run.tensors))):
            if last_use.get(number, at) == at:
                run.tensors[number] = None
    for slot in alive:
        if (memory := run.kept.get(slot)) is not None:
            recording.storages[slot].owner, recording.storages[slot].address = memory.owner, memory.address
    if run.error is not None:
        raise run.error


def _operands_of(step: tuple[Any, ...]) -> Sequence[int]:
    return () if type(step) is Window else step[1:]


class _Run:
    def __init__(self, recording: Recording, alive: Sequence[int]) -> None:
        self.tensors: list[Tensor | None] = []
        """By number. None if it has no values, or is needed no more."""
        self.kept: dict[int, Storage] = {}
        """By slot, the memory of the storages that outlive their tensors."""
        self.error: Exception | None = None
        self._wanted = {*alive, *(step.storage for step in recording.steps if type(step) is Window)}
        self._externals: Iterator[Tensor] = iter(recording.externals)
        self._numbers: Iterator[float] = iter(recording.numbers)
        self._slots = (slot for slot in range(len(recording.storages)) if slot not in recording.outside)
        self._younger_than_error: set[Storage] = set()

    def take(self, step: tuple[Any, ...]) -> None:
        if type(step) is Window and step.offset is not None:
            memory = self.kept.get(step.storage)
            self.tensors.append(None if memory is None else make_tensor(memory, step.offset, step.type))
        elif type(step) is Window:
            self.tensors.append(next(self._externals))
        elif type(step[0]) is KernelRunner:
            self._call(step[0], [self.tensors[number] for number in step[1:]])
        else:
            source = self.tensors[step[1]]
            self.tensors += self._results(step[0], None if source is None else [source])

    def _call(self, runner: KernelRunner, tensors: list[Any]) -> None:
        _, types, _, destinations = runner.recipe
        remaining = iter(tensors)
        operands = [None if x is None else next(self._numbers if x.is_number else remaining) for x in types]
        has_values = all(x is not None for x in tensors)
        if destinations is not None:
            if has_values:
                self._write(runner, operands, list(remaining))
            return
        for result in self._results(runner, operands if has_values else None):
            self.tensors.append(result)
            slot = next(self._slots)
            if result is not None and slot in self._wanted:
                self.kept[slot] = result._storage
            if result is not None and self.error is not None:
                self._younger_than_error.add(result._storage)

    def _results(self, runner: Runner, operands: list[Any] | None) -> Sequence[Tensor | None]:
        try:
            if operands is not None:
                results = runner.run(operands)
                return results if runner.single is None else [results]
        except Exception as error:
            self.error = self.error or error
        return [None] * len(runner.output_types)

    def _write(self, runner: KernelRunner, operands: list[Any], targets: list[Tensor]) -> None:
        if self.error is not None and not all(x._storage in self._younger_than_error for x in targets):
            return
        for target in targets:
            target._storage.mark_written()
        try:
            runner.fill(operands, targets)
        except Exception as error:
            self.error = self.error or error
