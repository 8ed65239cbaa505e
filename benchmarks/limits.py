"""What this machine can do at best: fused multiply-adds from registers, and streaming through memory."""

import functools
import time

import evenflame as ef
from evenflame._codegen.buffers import Argument, Buffer
from evenflame._codegen.builder import F32, Plan, Span, Variable, fma, kernel, loop, target, tasks
from evenflame._codegen.program import Program
from evenflame._codegen.targets import TARGETS

CHAINS = 12  # Enough to hide the latency of two pipes, and few enough for sixteen registers.
STEPS = 200_000
BLOCK = 1 << 14


@kernel
def _multiply_add(data):
    for task in tasks():
        spans = [Span(task * BLOCK + chain * target().lanes(F32), target().lanes(F32)) for chain in range(CHAINS)]
        factor, totals = data[spans[0]], [Variable(data[span]) for span in spans]
        for _ in loop(STEPS):
            for total in totals:
                total.value = fma(factor, factor, total.value)
        for span, total in zip(spans, totals, strict=True):
            data[span] = total.value


@kernel
def _stream(data):
    lanes = target().lanes(F32)
    for task in tasks():
        totals = [Variable(data[Span(task * BLOCK, lanes)]) for _ in range(8)]
        for start in loop(task * BLOCK, task * BLOCK + BLOCK // len(totals), lanes):
            for stream, total in enumerate(totals):
                total.value += data[Span(start + stream * (BLOCK // len(totals)), lanes)]
        data[Span(task * BLOCK, lanes)] = sum(total.value for total in totals)


def _best_seconds(body, blocks, target_name, threads):
    plan, data = Plan(TARGETS[target_name]), ef.zeros(blocks * BLOCK)
    plan.launch(body(Buffer(Argument(0), F32, (), ())), tasks=blocks, cost=1e6)
    program, best, deadline = Program(plan, 1), float("inf"), time.perf_counter() + 0.3
    ef.set_num_threads(threads)
    while (started := time.perf_counter()) < deadline:
        program.run(data.data_ptr())
        best = min(best, time.perf_counter() - started)
    return best


@functools.cache
def peak_flops(target_name, threads):
    blocks = 8 * threads
    flops = 2 * blocks * STEPS * CHAINS * TARGETS[target_name].lanes(F32)
    return flops / _best_seconds(_multiply_add, blocks, target_name, threads)


@functools.cache
def bandwidth(target_name, threads, size=1 << 30):
    """Bytes read a second from `size` of them: a smaller amount stays in a faster cache."""
    blocks = max(size // (4 * BLOCK), threads)
    return 4 * BLOCK * blocks / _best_seconds(_stream, blocks, target_name, threads)
