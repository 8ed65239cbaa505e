"""Collectives that return new tensors, and have gradients. Programs import this module by PyTorch's name for it.

Each has finished when it returns. The gradient is that of the sum of every rank's loss, so all ranks must go through
the backward pass too. A group may also be given as a mesh, a pair of a mesh and a dimension, or a list of ranks.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.autograd.function import Function
from evenflame.distributed import _collectives as in_place
from evenflame.distributed._algorithms import ReduceOp
from evenflame.distributed._groups import ProcessGroup, _own_group, shared_group
from evenflame.distributed.device_mesh import DeviceMesh

Group = ProcessGroup | DeviceMesh | tuple[DeviceMesh, int | str] | Sequence[int] | Sequence[Sequence[int]] | None


class AsyncCollectiveTensor(Tensor):
    """PyTorch's result that is still on its way. No result here is one, so tests for the class come out False."""


class Collective(Function):
    """`apply(x, compute, gradient)` returns `compute(x)`. Its gradient comes from `gradient`, which has one too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, compute: Callable[[Tensor], Tensor], gradient: Callable[[Tensor], Tensor]) -> Any:
        ctx.gradient = gradient
        return compute(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ctx.gradient(grad), None, None


def _group_of(group: Any) -> ProcessGroup:
    match group:
        case DeviceMesh():
            return group.get_group()
        case (DeviceMesh() as mesh, dim):
            return mesh.get_group(dim)
        case [[*_], *_]:
            return shared_group(next(tuple(ranks) for ranks in group if _own_group(None).rank() in ranks))
        case [_, *_]:
            return shared_group(tuple(group))
    return _own_group(group)


def _reduction(name: str | ReduceOp) -> ReduceOp:
    if isinstance(name, str) and name.upper() not in ReduceOp.__members__:
        raise ValueError(f"there is no reduction {name!r}. These exist: {', '.join(ReduceOp.__members__).lower()}.")
    return ReduceOp[name.upper()] if isinstance(name, str) else name


def spread_gradient(op: ReduceOp, group: ProcessGroup, grad: Tensor) -> Tensor:
    """From the gradient of a reduction to that of each of its terms."""
    if op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise NotImplementedError(f"among ranks only a sum or an average has a gradient, but this is {op.name}.")
    return grad if op is ReduceOp.SUM else grad / group.size()


def wait_tensor(tensor: Tensor) -> Tensor:
    """Return `tensor`, which has already arrived."""
    return tensor


def all_reduce(self: Tensor, reduceOp: str | ReduceOp, group: Group, tag: str = "") -> Tensor:
    """Return the "sum", "avg", "product", "min" or "max" of every rank's tensor."""
    members, op = _group_of(group), _reduction(reduceOp)

    def compute(x: Tensor) -> Tensor:
        in_place.all_reduce(result := x.clone(), op, members)
        return result

    return Collective.apply(self, compute, lambda grad: all_reduce(spread_gradient(op, members, grad), "sum", members))


def broadcast(self: Tensor, src: int, group: Group, tag: str = "") -> Tensor:
    """Return the tensor of the group's rank `src`."""
    members = _group_of(group)

    def compute(x: Tensor) -> Tensor:
        in_place.broadcast(result := x.clone(), group=members, group_src=src)
        return result

    def gradient(grad: Tensor) -> Tensor:
        return ops.where(ops.tensor(members.rank() == src), all_reduce(grad, "sum", members), 0)

    return Collective.apply(self, compute, gradient)


def all_gather_tensor(self: Tensor, gather_dim: int, group: Group, tag: str = "") -> Tensor:
    """Return every rank's tensor, joined along `gather_dim`."""
    members = _group_of(group)

    def compute(x: Tensor) -> Tensor:
        result = ops.empty([*before, members.size() * size, *after], dtype=x.dtype, device="cpu")
        in_place.all_gather(list(result.tensor_split(members.size(), gather_dim)), x, members)
        return result

    size, at = self.size(gather_dim), gather_dim % self.ndim
    before, after = self.shape[:at], self.shape[at + 1 :]
    return Collective.apply(self, compute, lambda grad: reduce_scatter_tensor(grad, "sum", gather_dim, members))


def reduce_scatter_tensor(
    self: Tensor, reduceOp: str | ReduceOp, scatter_dim: int, group: Group, tag: str = ""
) -> Tensor:
    """Return this rank's part, along `scatter_dim`, of the reduction of every rank's tensor."""
    members, op = _group_of(group), _reduction(reduceOp)
    if self.size(scatter_dim) % members.size():
        raise ValueError(f"reduce_scatter_tensor: {members.size()} ranks cannot share {self.size(scatter_dim)} evenly.")

    def compute(x: Tensor) -> Tensor:
        pieces = list(x.tensor_split(members.size(), scatter_dim))
        in_place.reduce_scatter(result := x.new_empty(pieces[0].shape), pieces, op, members)
        return result

    def gradient(grad: Tensor) -> Tensor:
        return all_gather_tensor(spread_gradient(op, members, grad), scatter_dim, members)

    return Collective.apply(self, compute, gradient)


def all_to_all_single(
    self: Tensor,
    output_split_sizes: Sequence[int] | None,
    input_split_sizes: Sequence[int] | None,
    group: Group,
    tag: str = "",
) -> Tensor:
    """Send a run of rows to each rank, and return those that come, joined. Without sizes, the runs are equal."""
    members = _group_of(group)

    def compute(x: Tensor) -> Tensor:
        result = x.new_empty(sum(output_split_sizes) if output_split_sizes else len(x), *x.shape[1:])
        in_place.all_to_all_single(result, x, output_split_sizes, input_split_sizes, members)
        return result

    backwards = functools.partial(
        all_to_all_single, output_split_sizes=input_split_sizes, input_split_sizes=output_split_sizes, group=members
    )
    return Collective.apply(self, compute, backwards)


def permute_tensor(self: Tensor, src_dst: Sequence[int], group: Group, tag: str = "") -> Tensor:
    """Send the tensor of each rank i to rank `src_dst[i]`, and return the one that comes."""
    members = _group_of(group)
    if sorted(src_dst) != list(range(members.size())):
        raise ValueError(f"permute_tensor: {list(src_dst)} is not an order of {members.size()} ranks.")
    incoming = [int(target == members.rank()) for target in src_dst]
    outgoing = [int(rank == src_dst[members.rank()]) for rank in range(members.size())]
    return all_to_all_single(self[None], incoming, outgoing, members)[0]


def all_reduce_coalesced(self: Sequence[Tensor], reduceOp: str, group: Group, tag: str = "") -> list[Tensor]:
    """`all_reduce` of each."""
    return [all_reduce(x, reduceOp, group) for x in self]


def all_gather_into_tensor_coalesced(self: Sequence[Tensor], group: Group, tag: str = "") -> list[Tensor]:
    """`all_gather_tensor` of each, along the first dimension."""
    return [all_gather_tensor(x, 0, group) for x in self]


def reduce_scatter_tensor_coalesced(
    inputs: Sequence[Tensor], reduceOp: str, scatter_dim: Sequence[int], group: Group, tag: str = ""
) -> list[Tensor]:
    """`reduce_scatter_tensor` of each."""
    return [reduce_scatter_tensor(x, reduceOp, dim, group) for x, dim in zip(inputs, scatter_dim, strict=True)]


all_gather_single = all_gather_tensor_autograd = all_gather_tensor
reduce_scatter_single = reduce_scatter_tensor_autograd = reduce_scatter_tensor
all_to_all_single_autograd = all_to_all_single
