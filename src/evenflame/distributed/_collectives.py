"""The collectives on tensors. They write in place, unseen by autograd."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU
from evenflame.distributed import _algorithms as algorithms
from evenflame.distributed._algorithms import ReduceOp
from evenflame.distributed._exchange import Round, start
from evenflame.distributed._groups import ProcessGroup, member_named, resolve
from evenflame.distributed._work import Work


def members_of(name: str, group: Any) -> ProcessGroup | None:
    if (members := resolve(group)) is None:
        warnings.warn(f"{name} does nothing on a rank that is not in the group.", stacklevel=3)
    return members


def plain(name: str, x: Any) -> Tensor:
    if not isinstance(x, Tensor) or x._type.place is not CPU:
        kind = "a meta tensor" if getattr(x, "is_meta", False) else type(x).__name__
        raise TypeError(f"{name}: expected a plain tensor on the CPU, but got {kind}.")
    return x.data


def _one_for_each(name: str, group: ProcessGroup, tensors: Any, like: Tensor | None = None) -> list[Tensor]:
    if not isinstance(tensors, (list, tuple)) or len(tensors) != group.size():
        raise ValueError(f"{name}: expected a list of one tensor for each of the {group.size()} ranks.")
    listed = [plain(name, x) for x in tensors]
    like = listed[group.rank()] if like is None else like
    if any(x.dtype is not like.dtype for x in listed) or listed[group.rank()].shape != like.shape:
        raise ValueError(f"{name}: the list {[x._type for x in listed]} does not go with {like._type}.")
    return listed


def _as_pieces(name: str, group: ProcessGroup, whole: Tensor, piece: Tensor) -> Sequence[Tensor]:
    """`whole` is the pieces stacked, or joined along their first dimension."""
    if whole.dtype is not piece.dtype or whole.numel() != group.size() * piece.numel():
        raise RuntimeError(f"{name}: {whole._type} is not {group.size()} times {piece._type}.")
    return whole.view(group.size(), *piece.shape).unbind()


def _reduction(name: str, op: ReduceOp, x: Tensor) -> str:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, but got {op!r}.")
    if op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR) and x.is_floating_point():
        raise RuntimeError(f"{name}: {op} needs integers, but got {x.dtype}.")
    return op.name


def _handle(work: Work, async_op: bool) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Wait until every rank has called this."""
    if (members := members_of("barrier", group)) is None:
        return None
    return _handle(start(members, "barrier", "", [Round({}, {})]), async_op)


def monitored_barrier(group: Any = None, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
    """A barrier with a timeout of its own. The error names every rank that did not come."""
    if (work := barrier(group, async_op=True)) is not None:
        work.wait(timeout)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    """Overwrite `tensor` with that of rank `src`."""
    if (members := members_of(name := "broadcast", group)) is None:
        return None
    x, root = plain(name, tensor), member_named(name, members, src, group_src)
    rounds = algorithms.broadcast(members, x, root)
    return _handle(start(members, name, f"{x._type}, src={members._ranks[root]}", rounds, [tensor]), async_op)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Work | None:
    """Overwrite `tensor` with the reduction of every rank's, taken in rank order."""
    if (members := members_of(name := "all_reduce", group)) is None:
        return None
    x = plain(name, tensor)
    details = f"{x._type}, {_reduction(name, op, x)}"
    return _handle(start(members, name, details, algorithms.reduce(members, x, op), [tensor]), async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """As `all_reduce`, but only the tensor of rank `dst` changes."""
    if (members := members_of(name := "reduce", group)) is None:
        return None
    x, root = plain(name, tensor), member_named(name, members, dst, group_dst)
    details = f"{x._type}, {_reduction(name, op, x)}, dst={members._ranks[root]}"
    return _handle(start(members, name, details, algorithms.reduce(members, x, op, root), [tensor]), async_op)


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> Work | None:
    """Fill `tensor_list` with every rank's `tensor`. Their sizes may differ."""
    if (members := members_of(name := "all_gather", group)) is None:
        return None
    x = plain(name, tensor)
    rounds = algorithms.all_gather(members, x, _one_for_each(name, members, tensor_list, x))
    return _handle(start(members, name, x.dtype._name, rounds, tensor_list), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with every rank's `input_tensor`, stacked or joined along the first dimension."""
    if (members := members_of(name := "all_gather_into_tensor", group)) is None:
        return None
    x = plain(name, input_tensor)
    rounds = algorithms.all_gather(members, x, _as_pieces(name, members, plain(name, output_tensor), x))
    return _handle(start(members, name, str(x._type), rounds, [output_tensor]), async_op)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fill `gather_list` on rank `dst` with every rank's `tensor`."""
    if (members := members_of(name := "gather", group)) is None:
        return None
    x, root = plain(name, tensor), member_named(name, members, dst, group_dst, default=0)
    round = Round({root: x}, _on_root(name, members, root, gather_list, x))
    details = f"{x.dtype._name}, dst={members._ranks[root]}"
    return _handle(start(members, name, details, [round], gather_list or ()), async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Overwrite each rank's `tensor` with its item of the `scatter_list` of rank `src`."""
    if (members := members_of(name := "scatter", group)) is None:
        return None
    x, root = plain(name, tensor), member_named(name, members, src, group_src, default=0)
    round = Round(_on_root(name, members, root, scatter_list, x), {root: x})
    return _handle(start(members, name, f"{x.dtype._name}, src={members._ranks[root]}", [round], [tensor]), async_op)


def _on_root(name: str, group: ProcessGroup, root: int, tensors: Any, like: Tensor) -> dict[int, Tensor]:
    if group.rank() == root:
        return dict(enumerate(_one_for_each(name, group, tensors, like)))
    if tensors:
        raise ValueError(f"{name}: only rank {group._ranks[root]} may give the list.")
    return {}


def reduce_scatter(
    output: Tensor, input_list: list[Tensor], op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Overwrite `output` on rank i with the reduction of every rank's `input_list[i]`."""
    if (members := members_of(name := "reduce_scatter", group)) is None:
        return None
    out = plain(name, output)
    details = f"{out.dtype._name}, {_reduction(name, op, out)}"
    rounds = algorithms.reduce_scatter(members, _one_for_each(name, members, input_list, out), out, op)
    return _handle(start(members, name, details, rounds, [output]), async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """As `reduce_scatter`, with the list stacked or joined along the first dimension."""
    if (members := members_of(name := "reduce_scatter_tensor", group)) is None:
        return None
    out = plain(name, output)
    details = f"{out._type}, {_reduction(name, op, out)}"
    rounds = algorithms.reduce_scatter(
        members, _as_pieces(name, members, plain(name, input).contiguous(), out), out, op
    )
    return _handle(start(members, name, details, rounds, [output]), async_op)


def all_to_all(
    output_tensor_list: list[Tensor], input_tensor_list: list[Tensor], group: Any = None, async_op: bool = False
) -> Work | None:
    """Send `input_tensor_list[i]` to rank i, and receive `output_tensor_list[i]` from it."""
    if (members := members_of(name := "all_to_all", group)) is None:
        return None
    own = plain(name, input_tensor_list[members.rank()]) if len(input_tensor_list) == members.size() else None
    inputs, outputs = (_one_for_each(name, members, x, own) for x in (input_tensor_list, output_tensor_list))
    round = Round(dict(enumerate(inputs)), dict(enumerate(outputs)))
    return _handle(start(members, name, inputs[0].dtype._name, [round], output_tensor_list), async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_to_all`, with both lists joined along the first dimension: in equal parts unless sizes are given."""
    if (members := members_of(name := "all_to_all_single", group)) is None:
        return None

    def pieces(x: Tensor, sizes: Sequence[int] | None) -> list[Tensor]:
        return list(x.split(list(sizes or [len(x) // members.size()] * members.size())))

    out, x = plain(name, output), plain(name, input)
    x = x.clone() if x._storage is out._storage else x
    return all_to_all(pieces(out, output_split_sizes), pieces(x, input_split_sizes), members, async_op)
