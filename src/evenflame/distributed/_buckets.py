"""Many tensors in one buffer, so that they need one message."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from evenflame._core.dtypes import dtype as DType
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor


def in_buckets(tensors: Sequence[Tensor], capacity: float) -> Iterator[list[Tensor]]:
    """Lists of one dtype, each of at most `capacity` bytes unless it is a single tensor."""
    filling: dict[DType, tuple[list[Tensor], int]] = {}
    for x in tensors:
        bucket, size = filling.get(x.dtype, ([], 0))
        if bucket and size + x.nbytes > capacity:
            yield bucket
            bucket, size = [], 0
        bucket.append(x)
        filling[x.dtype] = bucket, size + x.nbytes
    yield from (bucket for bucket, _ in filling.values())


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    return ops.cat([x.reshape(-1) for x in tensors])


def unflattened(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    return [part.view(x.shape) for x, part in zip(like, flat.split([x.numel() for x in like]), strict=True)]


class GradBucket:
    """The gradients of some parameters, as a communication hook is given them."""

    __module__ = "evenflame.distributed"

    def __init__(self, index: int, buffer: Tensor, parameters: Sequence[Tensor], is_last: bool) -> None:
        self._index, self._buffer, self._parameters, self._is_last = index, buffer, list(parameters), is_last

    def index(self) -> int:
        """Return its position among this step's buckets."""
        return self._index

    def buffer(self) -> Tensor:
        """Return all of its gradients, as one vector."""
        return self._buffer

    def set_buffer(self, buffer: Tensor) -> None:
        """Replace that vector."""
        self._buffer = buffer

    def gradients(self) -> list[Tensor]:
        """Return each parameter's gradient, as a view of the buffer."""
        return unflattened(self._buffer, self._parameters)

    def parameters(self) -> list[Tensor]:
        """Return the parameters."""
        return list(self._parameters)

    def is_last(self) -> bool:
        """Return whether no other bucket follows in this step."""
        return self._is_last
