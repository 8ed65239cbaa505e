"""Fill a buffer with one number, or with 0, 1, 2 and so on."""

from __future__ import annotations

from evenflame._codegen.builder import I64, Buffer, Plan, Pointer, Value, kernel, spans, target, task_range


@kernel
def _count(out: Pointer) -> None:
    for span in spans(*task_range(), lanes=target().lanes(I64)):
        out[span] = span.indices


def count_up(plan: Plan, out: Buffer) -> None:
    plan.launch(_count(out), tasks=out.numel, cost=0.3)


@kernel
def count_alone(out: Pointer, length: Value) -> None:
    """As `count_up`, in one task."""
    for span in spans(length, lanes=target().lanes(I64)):
        out[span] = span.indices


@kernel
def fill_alone(out: Pointer, length: Value, number: Value) -> None:
    for span in spans(length, lanes=min(16, target().lanes(out.element))):
        out[span] = number
