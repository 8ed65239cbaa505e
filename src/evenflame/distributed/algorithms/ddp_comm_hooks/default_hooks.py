"""Hooks that average gradients, in their own precision or in 16 bits. Their state is a process group, or None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._core import dtypes
from evenflame._core.tensor import Tensor
from evenflame.distributed._buckets import GradBucket
from evenflame.distributed._collectives import all_reduce
from evenflame.distributed._groups import ProcessGroup, get_world_size
from evenflame.futures import Future

__all__ = [
    "allreduce_hook",
    "bf16_compress_hook",
    "bf16_compress_wrapper",
    "fp16_compress_hook",
    "fp16_compress_wrapper",
]

Hook = Callable[[Any, GradBucket], Future[Tensor]]


def allreduce_hook(process_group: ProcessGroup | None, bucket: GradBucket) -> Future[Tensor]:
    """Average the gradients. Each rank divides before they are added, so that a 16-bit sum does not overflow."""
    work = all_reduce(bucket.buffer().div_(get_world_size(process_group)), group=process_group, async_op=True)
    assert work is not None
    return work.get_future().then(lambda done: done.value()[0])


def _in_precision(dtype: dtypes.dtype, hook: Hook) -> Hook:
    def compressing(state: Any, bucket: GradBucket) -> Future[Tensor]:
        original = bucket.buffer()
        bucket.set_buffer(original.to(dtype))
        return hook(state, bucket).then(lambda done: original.copy_(done.value()))

    return compressing


def fp16_compress_wrapper(hook: Hook) -> Hook:
    """Return a hook that gives `hook` the gradients in float16."""
    return _in_precision(dtypes.float16, hook)


def bf16_compress_wrapper(hook: Hook) -> Hook:
    """Return a hook that gives `hook` the gradients in bfloat16."""
    return _in_precision(dtypes.bfloat16, hook)


def fp16_compress_hook(process_group: ProcessGroup | None, bucket: GradBucket) -> Future[Tensor]:
    """Average the gradients in float16."""
    return fp16_compress_wrapper(allreduce_hook)(process_group, bucket)


def bf16_compress_hook(process_group: ProcessGroup | None, bucket: GradBucket) -> Future[Tensor]:
    """Average the gradients in bfloat16."""
    return bf16_compress_wrapper(allreduce_hook)(process_group, bucket)
