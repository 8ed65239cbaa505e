"""The usual collectives, but returning their results, with the gradient of the sum of every rank's loss.

Every rank must go through the backward pass too. `src` and `dst` are global ranks.
"""

from __future__ import annotations

from collections.abc import Sequence

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributed import _functional_collectives as functional
from evenflame.distributed._algorithms import ReduceOp
from evenflame.distributed._buckets import flattened, unflattened
from evenflame.distributed._groups import ProcessGroup, _own_group, get_group_rank

__all__ = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
]


def _only_on(rank: int, group: ProcessGroup | None, result: Tensor, otherwise: Tensor | int) -> Tensor:
    """The other ranks keep `result` in their graphs, so that they take their part in its backward pass."""
    members = _own_group(group)
    return ops.where(ops.tensor(members.rank() == get_group_rank(members, rank)), result, otherwise)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: ProcessGroup | None = None) -> Tensor:
    """Return the reduction of every rank's tensor."""
    return functional.all_reduce(tensor, op, group)


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: ProcessGroup | None = None) -> Tensor:
    """Return the reduction on rank `dst`. The others get their own values, through which no gradient flows."""
    return _only_on(dst, group, all_reduce(tensor, op, group), tensor.detach())


def broadcast(tensor: Tensor, src: int, group: ProcessGroup | None = None) -> Tensor:
    """Return the tensor of rank `src`."""
    return functional.broadcast(tensor, get_group_rank(_own_group(group), src), group)


def all_gather(tensor: Tensor, group: ProcessGroup | None = None) -> tuple[Tensor, ...]:
    """Return every rank's tensor."""
    return tuple(part.clone() for part in functional.all_gather_tensor(tensor[None], 0, group))


def gather(tensor: Tensor, dst: int = 0, group: ProcessGroup | None = None) -> tuple[Tensor, ...]:
    """Return every rank's tensor on rank `dst`, and zeros on the others."""
    return tuple(_only_on(dst, group, part, 0) for part in all_gather(tensor, group))


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, group: ProcessGroup | None = None
) -> Tensor:
    """On rank i, return the reduction of every rank's `input_list[i]`, and also write it to `output`."""
    return _also_into(output, functional.reduce_scatter_tensor(ops.stack(list(input_list)), op, 0, group)[0])


def all_to_all(
    output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor], group: ProcessGroup | None = None
) -> tuple[Tensor, ...]:
    """Send `input_tensor_list[i]` to rank i. Return what each rank sends, and also write it to the outputs."""
    incoming, outgoing = ([x.numel() for x in tensors] for tensors in (output_tensor_list, input_tensor_list))
    flat = functional.all_to_all_single(flattened(input_tensor_list), incoming, outgoing, group)
    return tuple(map(_also_into, output_tensor_list, unflattened(flat, output_tensor_list)))


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: ProcessGroup | None = None,
) -> Tensor:
    """As `all_to_all`, with both lists joined along the first dimension."""
    return _also_into(output, functional.all_to_all_single(input, output_split_sizes, input_split_sizes, group))


def _also_into(output: Tensor, result: Tensor) -> Tensor:
    output.data.copy_(result.detach())
    return result
