"""Every collective, against NumPy. It needs three ranks or more."""

import os
import time
from datetime import timedelta

import numpy as np

import evenflame as ef
import evenflame.distributed as dist
from evenflame.distributed import ReduceOp, _post
from tests.distributed.programs.checks import raises, run_checks

dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
EVERYONE, NEXT, PREVIOUS = range(SIZE), (RANK + 1) % SIZE, (RANK - 1) % SIZE
LENGTHS = (0, 1, 7, 5003)  # The last is too long to travel inside a note.


def values(rank, length):
    """Magnitudes differ so much that every order of addition rounds differently."""
    rng = np.random.default_rng([rank, length])
    return np.ldexp(rng.integers(-999, 999, length) / 7, rng.integers(-9, 9, length)).astype(np.float32)


def own(length):
    return ef.tensor(values(RANK, length))


def in_rank_order(join, length, ranks=EVERYONE):
    first, *others = (values(rank, length) for rank in ranks)
    for other in others:
        first = join(first, other)
    return first


def assert_equal(x, expected):
    np.testing.assert_array_equal(x.numpy(), expected, strict=True)


def check_the_environment_is_that_of_torchrun():
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
    assert [int(os.environ[name]) for name in names] == [RANK, RANK, SIZE, SIZE]
    assert os.environ["MASTER_ADDR"] and os.environ["MASTER_PORT"]
    assert dist.get_backend() == "gloo" and dist.group.WORLD.size() == SIZE


def check_reductions_combine_in_rank_order():
    assert (in_rank_order(np.add, 5003) != in_rank_order(np.add, 5003, reversed(EVERYONE))).any()
    joins = {ReduceOp.SUM: np.add, ReduceOp.PRODUCT: np.multiply, ReduceOp.MIN: np.minimum, ReduceOp.MAX: np.maximum}
    for length in LENGTHS:
        for op, join in joins.items():
            dist.all_reduce(x := own(length), op)
            assert_equal(x, in_rank_order(join, length))
        dist.all_reduce(x := own(length), ReduceOp.AVG)
        assert_equal(x, in_rank_order(np.add, length) / SIZE)
        dist.reduce(x := own(length), dst=1)
        assert_equal(x, in_rank_order(np.add, length) if RANK == 1 else values(RANK, length))
        dist.reduce_scatter_tensor(x := ef.empty(length), own(length * SIZE))
        assert_equal(x, in_rank_order(np.add, length * SIZE).reshape(SIZE, length)[RANK])
        dist.reduce_scatter(x := ef.empty(length + RANK), [own(length + rank) for rank in EVERYONE])
        assert_equal(x, in_rank_order(np.add, length + RANK))
    dist.all_reduce(bits := ef.tensor(1 << RANK), ReduceOp.BOR)
    assert bits.item() == (1 << SIZE) - 1


def check_strided_tensors_and_parameters_are_written_in_place():
    x = own(6000).view(60, 100)
    dist.all_reduce(x.t()[::2])
    assert_equal(x[:, ::2], in_rank_order(np.add, 6000).reshape(60, 100)[:, ::2])
    assert_equal(x[:, 1::2], values(RANK, 6000).reshape(60, 100)[:, 1::2])
    dist.broadcast(weight := own(7).requires_grad_(), src=2)
    assert_equal(weight.detach(), values(2, 7))


def check_data_reaches_the_right_ranks():
    for length in LENGTHS:
        dist.broadcast(x := own(length), src=1)
        assert_equal(x, values(1, length))
        dist.all_gather(parts := [ef.empty(length + rank) for rank in EVERYONE], own(length + RANK))
        assert_equal(ef.cat(parts), np.concatenate([values(rank, length + rank) for rank in EVERYONE]))
        everything = np.stack([values(rank, length) for rank in EVERYONE])
        dist.all_gather_into_tensor(x := ef.empty(SIZE, length), own(length))
        assert_equal(x, everything)
        x.zero_()
        dist.gather(own(length), list(x) if RANK == 2 else None, dst=2)
        assert_equal(x, everything if RANK == 2 else np.zeros_like(everything))
        dist.scatter(part := ef.empty(length), list(x) if RANK == 2 else None, src=2)
        assert_equal(part, values(RANK, length))
        dist.all_to_all_single(x, own(SIZE * length).view(SIZE, length))
        assert_equal(x, np.stack([values(rank, SIZE * length).reshape(SIZE, length)[RANK] for rank in EVERYONE]))
    sent = ef.arange(SIZE).repeat_interleave(ef.arange(SIZE)) * 10 + RANK
    dist.all_to_all_single(x := ef.empty(SIZE * RANK, dtype=ef.int64), sent, [RANK] * SIZE, list(EVERYONE))
    assert x.tolist() == [RANK * 10 + rank for rank in EVERYONE for _ in range(RANK)]


def check_objects():
    def item(rank):
        return {"rank": rank, "text": "x" * 3000 * rank}

    everything = [*map(item, EVERYONE)]
    dist.all_gather_object(found := [None] * SIZE, item(RANK))
    assert found == everything
    dist.gather_object(item(RANK), found := [None] * SIZE if RANK == 1 else None, dst=1)
    assert found == (everything if RANK == 1 else None)
    dist.broadcast_object_list(found := [item(RANK), ef.tensor(RANK)], src=2)
    assert found == [item(2), 2]
    dist.scatter_object_list(found := [None], everything if RANK == 0 else None)
    assert found == [item(RANK)]
    if RANK == 2:
        dist.send_object_list([item(2)], dst=0)
    elif RANK == 0:
        assert dist.recv_object_list(found) == 2 and found == [item(2)]


def check_messages_are_matched_by_tag_and_then_in_order():
    for length in LENGTHS:
        sends = [dist.isend(own(length) + turn, NEXT, tag=tag) for turn, tag in enumerate([5, 5, 9])]
        for turn, tag in [(2, 9), (0, 5), (1, 5)]:
            x = ef.empty(length)
            assert dist.recv(x, tag=tag) == PREVIOUS
            assert_equal(x, values(PREVIOUS, length) + turn)
        assert all(work.wait() for work in sends)
    rows = ef.empty(20, 2)
    receptions = [dist.irecv(x, PREVIOUS) for x in rows]
    for turn in range(20):
        dist.send(ef.full([2], float(turn)), NEXT)
    assert all(work.wait() for work in receptions) and rows[:, 0].tolist() == list(range(20))
    calls = [dist.P2POp(dist.isend, own(5003), NEXT), dist.P2POp(dist.irecv, x := ef.empty(5003), PREVIOUS)]
    assert all(work.wait() for work in dist.batch_isend_irecv(calls))
    assert_equal(x, values(PREVIOUS, 5003))


def check_asynchronous_work_may_be_awaited_in_any_order():
    tensors = [own(length) for length in (5003, 7, 6000)]
    works = [dist.all_reduce(x, async_op=True) for x in tensors]
    for work in works[:: 1 if RANK else -1]:
        assert work.wait() and work.is_completed()
    for x in tensors:
        assert_equal(x, in_rank_order(np.add, len(x)))


def check_groups():
    ends = dist.new_group([SIZE - 1, 0])
    if RANK in (0, SIZE - 1):
        assert (dist.get_rank(ends), dist.get_world_size(ends)) == (int(RANK > 0), 2)
        assert dist.get_process_group_ranks(ends) == [0, SIZE - 1] and dist.get_global_rank(ends, 1) == SIZE - 1
        dist.all_reduce(x := own(5003), group=ends)
        assert_equal(x, in_rank_order(np.add, 5003, [0, SIZE - 1]))
        dist.broadcast(x := own(7), group=ends, group_src=1)
        assert_equal(x, values(SIZE - 1, 7))
    else:
        assert ends == dist.GroupMember.NON_GROUP_MEMBER and dist.get_rank(ends) == -1


def check_long_messages_travel_in_pieces():
    before, _post._LARGEST_MESSAGE = _post._LARGEST_MESSAGE, 1001
    dist.all_reduce(x := own(5003))
    assert_equal(x, in_rank_order(np.add, 5003))
    _post._LARGEST_MESSAGE = before


def check_mismatches_name_the_ranks_and_leave_the_group_usable():
    with raises(RuntimeError, r"ranks 0\b.* 2\b.*called all_reduce\(float32\[7\], SUM\); rank 1 called barrier"):
        dist.barrier() if RANK == 1 else dist.all_reduce(own(7))
    with raises(RuntimeError, r"rank 0 called all_reduce\(float32\[5003\].*ranks 1\b.*float32\[5004\]"):
        dist.all_reduce(own(5003 + (RANK > 0)))
    with raises(RuntimeError, r"rank \d sends \d+ bytes to rank \d, which expects"):
        dist.all_gather([ef.empty(RANK + 1) for _ in EVERYONE], own(RANK + 1))


def check_timeouts_name_the_missing_rank():
    hasty = dist.new_group([0, 1], timeout=timedelta(seconds=0.05))
    if RANK == 0:
        started = time.monotonic()
        with raises(RuntimeError, r"all_reduce\(float32\[7\], SUM\) timed out after 0.05 s, waiting for rank 1"):
            dist.all_reduce(own(7), group=hasty)
        assert time.monotonic() - started >= 0.05


def check_bad_arguments():
    with raises(ValueError, "global rank 99 is not in the group"):
        dist.broadcast(own(1), src=99)
    with raises(ValueError, "one tensor for each"):
        dist.all_gather([own(1)], own(1))
    with raises(TypeError, "expected a plain tensor"):
        dist.all_reduce([1.0])
    with raises(ValueError, "itself"):
        dist.send(own(1), RANK)
    with raises(ValueError, "twice"):
        dist.init_process_group("gloo")


run_checks(globals())
