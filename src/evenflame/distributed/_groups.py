"""Process groups: which ranks take part in an operation, and how long they wait for each other."""

from __future__ import annotations

import collections
import itertools
import operator
import os
from collections.abc import Hashable, Sequence
from datetime import timedelta
from typing import Any, ClassVar
from urllib.parse import parse_qsl, urlsplit

from evenflame.distributed._environment import launched_seat
from evenflame.distributed._job import join, seat
from evenflame.distributed._stores import Store

DEFAULT_TIMEOUT = timedelta(minutes=30)


class Backend(str):
    """The names of back ends. Whichever is chosen, MPI moves the data."""

    GLOO, MPI, NCCL, UNDEFINED = "gloo", "mpi", "nccl", "undefined"
    default_device_backend_map: ClassVar[dict[str, str]] = {"cpu": GLOO}

    def __new__(cls, name: str) -> Any:
        return name.lower()


class ProcessGroup:
    """Some of the job's ranks, in order. Making one needs no communication."""

    __module__ = "evenflame.distributed"

    def __init__(self, ranks: Sequence[int], timeout: timedelta, backend: str, is_shared: bool = False) -> None:
        self._ranks, self._timeout, self._backend = tuple(ranks), timeout, backend
        self._rank = self._ranks.index(seat().rank)
        self._peers = {rank: member for member, rank in enumerate(self._ranks) if member != self._rank}
        """The other members' global ranks, and their positions in the group."""
        # Every member has made the same number of groups like this one, so they agree on its key.
        self._key = hash((self._ranks, is_shared, next(_groups_made[self._ranks, is_shared])))
        self._turns = itertools.count()

    def rank(self) -> int:
        """Return this process's position in the group."""
        return self._rank

    def size(self) -> int:
        """Return the number of ranks."""
        return len(self._ranks)

    def name(self) -> str:
        """Return the back end's name."""
        return self._backend

    @property
    def group_name(self) -> str:
        """A name that is the same on every member."""
        return str(self._key)

    def _next_turn(self) -> tuple[int, int]:
        return self._key, next(self._turns)

    def __deepcopy__(self, memo: dict[int, Any]) -> ProcessGroup:
        return self

    def __repr__(self) -> str:
        return f"ProcessGroup(ranks={list(self._ranks)})"


_groups_made: dict[Hashable, Any] = collections.defaultdict(itertools.count)
_shared_groups: dict[tuple[int, ...], ProcessGroup] = {}


class GroupMember:
    """`WORLD` is the default group, and `NON_GROUP_MEMBER` what `new_group` gives to ranks outside the group."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


def world() -> ProcessGroup:
    if GroupMember.WORLD is None:
        raise ValueError("Default process group has not been initialized. Call init_process_group first.")
    return GroupMember.WORLD


def resolve(group: Any) -> ProcessGroup | None:
    """The group that an argument means, or None if this rank is not in it."""
    if group is None:
        return world()
    if isinstance(group, ProcessGroup):
        return group
    if group != GroupMember.NON_GROUP_MEMBER:
        raise TypeError(f"group must be a ProcessGroup or None, but got {type(group).__name__}.")
    return None


def shared_group(ranks: tuple[int, ...]) -> ProcessGroup:
    """The one group of these ranks that all meshes use."""
    if ranks not in _shared_groups:
        _shared_groups[ranks] = ProcessGroup(ranks, world()._timeout, world()._backend, is_shared=True)
    return _shared_groups[ranks]


def _checked_backend(backend: str | None) -> str:
    name = str(backend or "gloo").lower()
    by_device = {part.rpartition(":")[0] or "cpu": part.rpartition(":")[2] for part in name.split(",")}
    if by_device.get("cpu") not in ("gloo", "mpi", "ccl", "ucc"):
        raise RuntimeError(f"the back end {backend!r} does not serve CPUs. Use 'gloo' or 'mpi': both run on MPI.")
    return name


def _checked_timeout(timeout: timedelta | None, default: timedelta) -> timedelta:
    if timeout is not None and not isinstance(timeout, timedelta):
        raise TypeError(f"timeout must be a datetime.timedelta, but got {timeout!r}.")
    return timeout or default


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Join the job, and make the default group.

    Args:
        init_method: where ranks meet: `env://` (the default: `MASTER_ADDR` and `MASTER_PORT`), `tcp://HOST:PORT` or
            `file:///PATH`. Neither this nor `store` is used if an MPI launcher has already introduced the ranks.
        timeout: how long to wait for the other ranks, now and in every operation.
        world_size, rank: by default from `WORLD_SIZE` and `RANK`, or from the launcher. With neither, this is the
            only rank.
        store: a store to meet in, in place of `init_method`.
    """
    if GroupMember.WORLD is not None:
        raise ValueError("trying to initialize the default process group twice!")
    if init_method is not None and store is not None:
        raise ValueError("init_process_group takes an init_method or a store, not both.")
    if store is not None and not isinstance(store, Store):
        raise TypeError(f"store must be a Store, but got {type(store).__name__}.")
    name, timeout = _checked_backend(backend), _checked_timeout(timeout, DEFAULT_TIMEOUT)
    url = init_method or "env://"
    rank, world_size = _requested_seat(url, rank, world_size)
    join(rank, world_size, store or url, timeout)
    GroupMember.WORLD = ProcessGroup(range(world_size), timeout, name)


def _requested_seat(url: str, rank: int, size: int) -> tuple[int, int]:
    """From the arguments, or else the URL's query, torchrun's variables, or the launcher's."""
    query, launched = dict(parse_qsl(urlsplit(url).query)), launched_seat()

    def stated(name: str, argument: int) -> int | None:
        if argument != -1:
            return operator.index(argument)
        text = query.get(name) or os.environ.get(name.upper(), "").strip()
        if text and not text.isdecimal():
            raise ValueError(f"init_process_group: {name.upper()} must be a whole number, but is {text!r}.")
        return int(text) if text else None

    own, total = stated("rank", rank), stated("world_size", size)
    total = launched.size if total is None else total
    if own is None and total not in (1, launched.size):
        raise ValueError(f"init_process_group: the world size is {total}, but there is no rank. Pass it, or set RANK.")
    own = (launched.rank if total > 1 else 0) if own is None else own
    if not 0 <= own < total:
        raise ValueError(f"init_process_group: there is no rank {own} in a world of size {total}. Is WORLD_SIZE set?")
    return own, total


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Forget the default group, after which `init_process_group` may be called again. Others hold no resources."""
    if resolve(group) is world():
        GroupMember.WORLD = None
        _shared_groups.clear()


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: Any = None,
) -> Any:
    """Return the group of `ranks`, in increasing order, or `GroupMember.NON_GROUP_MEMBER` on the other ranks."""
    everyone = world()
    members = everyone._ranks if ranks is None else sorted(map(operator.index, ranks))
    if len(set(members)) != len(members) or not set(members) <= set(everyone._ranks):
        raise ValueError(f"new_group: ranks must be distinct and below {everyone.size()}, but got {list(members)}.")
    name, timeout = _checked_backend(backend or everyone._backend), _checked_timeout(timeout, everyone._timeout)
    return ProcessGroup(members, timeout, name) if everyone.rank() in members else GroupMember.NON_GROUP_MEMBER


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Sequence[Sequence[int]],
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> tuple[ProcessGroup | None, list[Any]]:
    """Make a group of each list of ranks. Return the one that has this rank, or None, and all of them."""
    listed = [rank for ranks in ranks_per_subgroup_list for rank in ranks]
    if not listed or len(set(listed)) != len(listed):
        raise ValueError(f"subgroups need some ranks, each in only one, but got {ranks_per_subgroup_list}.")
    groups = [new_group(ranks, timeout, backend) for ranks in ranks_per_subgroup_list]
    return next((group for group in groups if isinstance(group, ProcessGroup)), None), groups


def new_subgroups(
    group_size: int | None = None,
    group: ProcessGroup | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> tuple[ProcessGroup | None, list[Any]]:
    """Cut a group into runs of `group_size` ranks. Return the one that has this rank, and all of them."""
    ranks = _own_group(group)._ranks
    if group_size is None or group_size < 1 or len(ranks) % group_size:
        raise ValueError(f"new_subgroups: group_size must divide the {len(ranks)} ranks, but got {group_size}.")
    runs = [ranks[first : first + group_size] for first in range(0, len(ranks), group_size)]
    return new_subgroups_by_enumeration(runs, timeout, backend)


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """Return this process's number on its machine, from `LOCAL_RANK`, or else `fallback_rank`."""
    if (rank := os.environ.get("LOCAL_RANK", fallback_rank)) is None:
        raise RuntimeError("LOCAL_RANK is not set. Use a launcher that sets it, or pass fallback_rank.")
    return int(rank)


def is_initialized() -> bool:
    """Return whether `init_process_group` has been called."""
    return GroupMember.WORLD is not None


def get_rank(group: ProcessGroup | None = None) -> int:
    """Return this process's position in the group, or -1 if it has none."""
    return -1 if (members := resolve(group)) is None else members.rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """Return the number of ranks in the group, or -1 if this is not among them."""
    return -1 if (members := resolve(group)) is None else members.size()


def _own_group(group: Any) -> ProcessGroup:
    if (members := resolve(group)) is None:
        raise ValueError("this rank is not in the group.")
    return members


def get_backend(group: ProcessGroup | None = None) -> str:
    """Return the name of the back end that was asked for."""
    return _own_group(group).name()


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """Return the global rank of each member."""
    return list(_own_group(group)._ranks)


def get_group_rank(group: ProcessGroup, global_rank: int) -> int:
    """Return the position of a global rank in the group."""
    if global_rank not in (ranks := _own_group(group)._ranks):
        raise ValueError(f"global rank {global_rank} is not in the group of ranks {list(ranks)}.")
    return ranks.index(global_rank)


def get_global_rank(group: ProcessGroup, group_rank: int) -> int:
    """Return the global rank at a position in the group."""
    if not 0 <= group_rank < len(ranks := _own_group(group)._ranks):
        raise ValueError(f"a group of {len(ranks)} ranks has no rank {group_rank}.")
    return ranks[group_rank]


def member_named(name: str, group: ProcessGroup, rank: int | None, member: int | None, default: Any = None) -> int:
    """The position of a rank that was given either globally or within the group."""
    if rank is not None and member is not None:
        raise ValueError(f"{name}: give the global rank or the rank in the group, not both.")
    if member is not None:
        return get_group_rank(group, get_global_rank(group, member))
    if rank is None and default is None:
        raise ValueError(f"{name}: give either the global rank or the rank in the group.")
    return get_group_rank(group, default if rank is None else rank)
