"""The collectives on Python objects. These travel as pickles, so ranks must trust each other."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping
from typing import Any

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributed._collectives import members_of
from evenflame.distributed._exchange import Round, start
from evenflame.distributed._groups import ProcessGroup, member_named
from evenflame.distributed._point_to_point import Reception, send


def _pickled(x: Any) -> Tensor:
    return ops.frombuffer(pickle.dumps(x, pickle.HIGHEST_PROTOCOL), dtype=dtypes.uint8)


def _unpickled(x: Tensor) -> Any:
    return pickle.loads(x._array().data)


def _swap(
    group: ProcessGroup, name: str, details: str, outgoing: Mapping[int, Tensor], senders: Iterable[int]
) -> list[Any]:
    incoming: dict[int, Any] = dict.fromkeys(senders)
    start(group, name, details, [Round(outgoing, incoming)]).wait()
    return [_unpickled(x) for x in incoming.values()]


def _check_length(name: str, items: Any, length: int) -> None:
    if not isinstance(items, list) or len(items) != length:
        raise ValueError(f"{name}: expected a list of {length} items.")


def from_everyone(group: ProcessGroup, obj: Any, name: str = "all_gather_object") -> list[Any]:
    everyone = range(group.size())
    return _swap(group, name, "", dict.fromkeys(everyone, _pickled(obj)), everyone)


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Fill `object_list` with every rank's `obj`."""
    if (members := members_of(name := "all_gather_object", group)) is not None:
        _check_length(name, object_list, members.size())
        object_list[:] = from_everyone(members, obj)


def gather_object(
    obj: Any, object_gather_list: Any = None, dst: int | None = None, group: Any = None, group_dst: int | None = None
) -> None:
    """Fill `object_gather_list` on rank `dst` with every rank's `obj`."""
    if (members := members_of(name := "gather_object", group)) is None:
        return
    root = member_named(name, members, dst, group_dst, default=0)
    if is_root := members.rank() == root:
        _check_length(name, object_gather_list, members.size())
    found = _swap(members, name, f"dst={members._ranks[root]}", {root: _pickled(obj)}, range(members.size() * is_root))
    if is_root:
        object_gather_list[:] = found


def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> None:
    """Overwrite the items of `object_list` with those of rank `src`."""
    if (members := members_of(name := "broadcast_object_list", group)) is None:
        return
    root = member_named(name, members, src, group_src, default=0)
    details = f"{len(object_list)} objects, src={members._ranks[root]}"
    if members.rank() == root:
        _swap(members, name, details, dict.fromkeys(range(members.size()), _pickled(object_list)), ())
    else:
        (object_list[:],) = _swap(members, name, details, {}, [root])


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Any = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    """Make each rank's item of the input list of rank `src` the first item of its output list."""
    if (members := members_of(name := "scatter_object_list", group)) is None:
        return
    if not scatter_object_output_list:
        raise ValueError(f"{name}: the output list needs room for one item.")
    root, outgoing = member_named(name, members, src, group_src, default=0), {}
    if members.rank() == root:
        _check_length(name, scatter_object_input_list, members.size())
        outgoing = dict(enumerate(map(_pickled, scatter_object_input_list)))
    (scatter_object_output_list[0],) = _swap(members, name, f"src={members._ranks[root]}", outgoing, [root])


def send_object_list(
    object_list: list[Any], dst: int | None = None, group: Any = None, device: Any = None, group_dst: int | None = None
) -> None:
    """Send the items of `object_list` to rank `dst`."""
    send(_pickled(object_list), dst, group, group_dst=group_dst)


def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> int:
    """Overwrite the items of `object_list` with those that rank `src` sends, and return the sender's rank."""
    if (members := members_of(name := "recv_object_list", group)) is None:
        return -1
    work = Reception(None, members, src, group_src)
    found = _unpickled(*work.result())
    _check_length(name, object_list, len(found))
    object_list[:] = found
    return work.source_rank()
