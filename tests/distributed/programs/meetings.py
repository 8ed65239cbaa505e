"""Ranks that no launcher started. They are forked, which saves importing evenflame in each."""

import os
import signal
import socket
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import evenflame as ef
import evenflame.distributed as dist
import evenflame.multiprocessing as mp
from evenflame.distributed._sockets import free_port
from tests.distributed.programs.checks import raises


def fork(function, count, *arguments, join=True):
    return mp.spawn(function, arguments, count, join=join, start_method="fork")


def assert_joined(rank, size):
    dist.all_reduce(total := ef.full([5000], 1 + rank))
    assert (dist.get_rank(), dist.get_world_size()) == (rank, size) and (total == size * (size + 1) // 2).all()


def check_the_environment_serves_twice_and_then_nothing_listens():
    def work(rank, port):
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT=str(port), RANK=str(rank), WORLD_SIZE="2")
        for _ in range(2):
            dist.init_process_group("gloo")
            assert_joined(rank, 2)
            dist.destroy_process_group()
        with raises(ConnectionRefusedError, ""):
            socket.create_connection(("127.0.0.1", port))
        with raises(RuntimeError, f"this process is rank {rank} of 2"):
            dist.init_process_group("gloo", rank=0, world_size=3)

    fork(work, 2, free_port("127.0.0.1"))


def check_a_file_serves_and_is_removed():
    def work(rank, path):
        dist.init_process_group("gloo", f"file://{path}?rank={rank}&world_size=3")
        assert_joined(rank, 3)

    with tempfile.TemporaryDirectory() as folder:
        fork(work, 3, Path(folder, "store"))
        assert not os.listdir(folder)


def check_those_who_came_name_the_absent():
    def work(rank, port):
        with raises(dist.DistStoreError, f"ranks 2 and 3 never came to 127.0.0.1:{port}"):
            dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", timedelta(seconds=2), 4, rank)

    fork(work, 2, free_port("127.0.0.1"))
    with raises(dist.DistNetworkError, "rank 0 never came"):
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{free_port('127.0.0.1')}", timedelta(seconds=0.1), 2, 1)


def check_a_death_ends_busy_and_waiting_ranks_without_a_launcher():
    def work(rank, port):
        store = dist.TCPStore("127.0.0.1", port, 3, is_master=rank == 0)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=3)
        dist.barrier()
        if rank == 1:
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        if rank == 2:
            with raises(dist.DistError, "cannot finish: rank 1 has died"):
                dist.barrier()
            sys.exit(7)
        time.sleep(3600)

    context = fork(work, 3, free_port("127.0.0.1"), join=False)
    for process in context.processes:
        process.join(60)
    assert [process.exitcode for process in context.processes] == [1, -9, 7]
    with raises(mp.ProcessExitedException, "process 1 ended with signal SIGKILL"):
        context.join()


def check_spawn_raises_the_first_exception():
    def work(rank, port):
        dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
        if rank == 1:
            raise ValueError("the rank's own words")
        dist.barrier()

    with raises(mp.ProcessRaisedException, r"(?s)process 1 raised.*ValueError: the rank's own words"):
        fork(work, 2, free_port("127.0.0.1"))


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
print("done")
