"""Counted bytes beside the formulas."""

from fractions import Fraction

import evenflame as ef
import evenflame.distributed as dist
from evenflame import nn
from evenflame.distributed.fsdp import fully_shard
from evenflame.distributed.tensor.debug import CommDebugMode
from evenflame.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from tests.distributed import formulas
from tests.distributed.programs.checks import run_checks

dist.init_process_group("gloo")
SIZE, WIDTH = dist.get_world_size(), 64
WEIGHT = formulas.FLOAT * WIDTH * WIDTH


def layer():
    return nn.Linear(WIDTH, WIDTH, bias=False)


def assert_sends(expected, model, x):
    with CommDebugMode() as mode:
        model(x).backward(ef.ones_like(x))
    dist.all_reduce(total := ef.tensor(mode.get_total_bytes()))
    assert Fraction(total.item(), SIZE) == expected, (expected, mode.generate_comm_debug_tracing_table())


def check_local_batches():
    flags = SIZE - 1  # One byte tells each other rank that the parameter was used.
    x = ef.ones(8, WIDTH)
    assert_sends(formulas.all_reduce(SIZE, WEIGHT) + flags, nn.parallel.DistributedDataParallel(layer()), x)
    assert_sends(3 * formulas.gather(SIZE, WEIGHT), fully_shard(layer(), reshard_after_forward=True), x)


def check_one_batch():
    for rows in (8, 256, 2048, 4096, 8192):
        x = dist.shard_batch(ef.ones(rows * SIZE, WIDTH))
        assert_sends(formulas.shard_batch(SIZE, rows, WIDTH), layer(), x)
        assert_sends(formulas.fully_shard(SIZE, rows, WIDTH), fully_shard(layer(), reshard_after_forward=True), x)
    assert formulas.shard_batch(SIZE, 4096, WIDTH) == formulas.all_reduce(SIZE, WEIGHT)


def check_tensor_parallelism():
    for rows, hidden in ((16, 32), (512, 32), (16, 512 * SIZE)):
        model = nn.Sequential(nn.Linear(WIDTH, hidden, bias=False), nn.Linear(hidden, WIDTH, bias=False))
        parallelize_module(model, None, {"0": ColwiseParallel(), "1": RowwiseParallel()})
        expected = formulas.tensor_parallel(SIZE, rows, WIDTH, hidden)
        assert_sends(expected, model, ef.ones(rows, WIDTH, requires_grad=True))


run_checks(globals())
