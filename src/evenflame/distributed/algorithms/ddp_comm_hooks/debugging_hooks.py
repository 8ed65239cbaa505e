"""A hook that shows what a step costs without its communication."""

from evenflame._core.tensor import Tensor
from evenflame.distributed._buckets import GradBucket
from evenflame.futures import Future

__all__ = ["noop_hook"]


def noop_hook(_: object, bucket: GradBucket) -> Future[Tensor]:
    """Leave each rank with its own gradients."""
    future = Future[Tensor]()
    future.set_result(bucket.buffer())
    return future
