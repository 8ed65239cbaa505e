"""Fill a buffer with 0, 1, 2 and so on."""

from __future__ import annotations

from evenflame._codegen.builder import I64, Buffer, Plan, Pointer, kernel, spans, target, task_range


@kernel
def _count(out: Pointer) -> None:
    for span in spans(*task_range(), lanes=target().lanes(I64)):
        out[span] = span.indices


def count_up(plan: Plan, out: Buffer) -> None:
    plan.launch(_count(out), tasks=out.numel, cost=0.3)
