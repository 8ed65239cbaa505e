"""How libraries ask whether a tensor is inside `vmap`."""

from typing import Any

from evenflame._transforms.batching import BatchedTensor


def is_batchedtensor(tensor: Any) -> bool:
    return isinstance(tensor, BatchedTensor)


is_functorch_wrapped_tensor = is_batchedtensor
