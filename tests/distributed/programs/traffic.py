"""Counted bytes beside the formulas."""

from fractions import Fraction

import evenflame as ef
import evenflame.distributed as dist
from benchmarks import traffic_formulas as formulas
from evenflame import nn
from evenflame.distributed.fsdp import fully_shard
from evenflame.distributed.tensor.debug import CommDebugMode
from evenflame.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from tests.distributed.programs.checks import assert_same, run_checks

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


def sent_for_gradients(model, x):
    """The most bytes that any rank sends. The gradients must be the one-process ones."""
    grad, parameters = ef.randn_like(y := model(x)), list(model.parameters())
    expected = ef.autograd.grad(y, parameters, grad)
    x, grad = dist.shard_batch(x, grad)
    with CommDebugMode() as mode:
        assert_same(ef.autograd.grad(model(x), parameters, grad), expected)
    dist.all_reduce(most := ef.tensor(mode.get_total_bytes()), dist.ReduceOp.MAX)
    return most.item()


def check_embeddings_and_narrow_weights_send_no_more_for_a_larger_batch():
    half = ef.bfloat16 if SIZE == 2 else ef.float16
    for model, make in (
        (nn.Embedding(9, 7, padding_idx=1), lambda rows: ef.randint(9, (rows,))),
        (nn.Embedding(9, 3, dtype=half), lambda rows: ef.randint(9, (rows,))),
        (
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 40)).to(half),
            lambda rows: ef.randn(rows, WIDTH, dtype=half),
        ),
        (nn.Conv1d(3, 5, 1, bias=False, dtype=half), lambda rows: ef.randn(rows // 64, 3, 64, dtype=half)),
    ):
        assert sent_for_gradients(model, make(4096 * SIZE)) == sent_for_gradients(model, make(16384 * SIZE)), model
        sent_for_gradients(model, make(768 * SIZE + 64))


def check_ranks_share_a_weight_that_outweighs_the_batch():
    model, x = nn.Linear(1024, 512), ef.randn(SIZE, 1024)
    assert model(dist.shard_batch(x)).placements[0].is_shard(1)
    sent_for_gradients(model, x)


def check_tensor_parallelism():
    for rows, hidden in ((16, 32), (512, 32), (16, 512 * SIZE)):
        model = nn.Sequential(nn.Linear(WIDTH, hidden, bias=False), nn.Linear(hidden, WIDTH, bias=False))
        parallelize_module(model, None, {"0": ColwiseParallel(), "1": RowwiseParallel()})
        expected = formulas.tensor_parallel(SIZE, rows, WIDTH, hidden)
        assert_sends(expected, model, ef.ones(rows, WIDTH, requires_grad=True))


run_checks(globals())
