"""What programs import besides the collectives and DTensor itself. Each check compares with one process."""

import copy

import evenflame as ef
import evenflame.distributed as dist
import evenflame.distributed._functional_collectives as functional
import evenflame.distributed.nn.functional as differentiable
import evenflame.nn.functional as F
from evenflame import nn
from evenflame.distributed.algorithms import Join
from evenflame.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from evenflame.distributed.optim import ZeroRedundancyOptimizer
from evenflame.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from evenflame.distributed.tensor.experimental import implicit_replication, local_map
from evenflame.distributed.tensor.parallel import loss_parallel
from evenflame.nn.parallel import DistributedDataParallel
from evenflame.testing import assert_close
from tests.distributed.programs.checks import assert_same, raises, run_checks

dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
LINE = dist.init_device_mesh("cpu", (SIZE,))


def integers(*shape):
    return ef.randint(-9, 9, shape).float()


def check_collectives_with_gradients():
    """Each pair is a collective, and what it makes for every rank from the stack of all inputs."""
    rotation = [(rank + 1) % SIZE for rank in range(SIZE)]
    ranks = ef.arange(SIZE).view(-1, 1, 1)
    pairs = [
        (lambda x: functional.all_reduce(x, "sum", LINE), lambda xs: xs.sum(0).expand_as(xs)),
        (lambda x: functional.broadcast(x, 1, (LINE, 0)), lambda xs: xs[1].expand_as(xs)),
        (lambda x: functional.all_gather_tensor(x, -1, None), lambda xs: ef.cat(list(xs), 1).expand(SIZE, -1, -1)),
        (lambda x: functional.reduce_scatter_tensor(x, "sum", 0, range(SIZE)), lambda xs: xs.sum(0)[:, None]),
        (lambda x: functional.all_to_all_single(x, None, None, LINE), lambda xs: xs.transpose(0, 1)),
        (lambda x: functional.permute_tensor(x, rotation, LINE), lambda xs: xs.roll(1, 0)),
        (lambda x: ef.stack(differentiable.all_gather(x)), lambda xs: xs.expand(SIZE, *xs.shape)),
        (lambda x: differentiable.reduce(x, 1), lambda xs: ef.where(ranks == 1, xs.sum(0), xs.detach())),
        (lambda x: ef.stack(differentiable.gather(x, 1)), lambda xs: xs * (ranks[..., None] == 1)),
        (lambda x: differentiable.reduce_scatter(ef.empty(2), list(x)), lambda xs: xs.sum(0)),
        (
            lambda x: ef.stack(differentiable.all_to_all(list(ef.empty(SIZE, 2)), list(x))),
            lambda xs: xs.transpose(0, 1),
        ),
    ]
    for collective, reference in pairs:
        xs = integers(SIZE, SIZE, 2).requires_grad_()
        weights = integers(*(expected := reference(xs)).shape)
        expected.backward(weights)
        (actual := collective(x := xs[RANK].detach().requires_grad_())).backward(weights[RANK])
        assert ef.equal(actual, expected[RANK]) and ef.equal(x.grad, xs.grad[RANK])


def check_subgroups():
    own, groups = dist.new_subgroups_by_enumeration([[0], list(range(1, SIZE))])
    dist.all_reduce(total := ef.tensor(1), group=own)
    assert own is groups[RANK > 0] and total == (SIZE - 1 if RANK else 1)
    assert dist.get_process_group_ranks(dist.new_subgroups(1)[0]) == [RANK]
    with raises(ValueError, "must divide"):
        dist.new_subgroups(SIZE + 1)


def check_sync_batch_norm_pools_uneven_and_empty_batches():
    plain = nn.Sequential(nn.BatchNorm1d(3))
    nn.init.normal_(plain[0].weight)
    shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    x, weights = (ef.randn(SIZE + 1, 3, 4) + 5).requires_grad_(), ef.randn(SIZE + 1, 3, 4)
    (expected := plain(x)).backward(weights)
    rows = slice(*[0, 0, *range(3, SIZE + 2)][RANK : RANK + 2]) if SIZE > 2 else slice(0, 3 * RANK)
    (actual := shared(own := x[rows].detach().requires_grad_())).backward(weights[rows])
    for parameter in shared.parameters():
        dist.all_reduce(parameter.grad)
    found = [actual, own.grad, *(x.grad for x in shared.parameters()), *shared.buffers()]
    wanted = [expected[rows], x.grad[rows], *(x.grad for x in plain.parameters()), *plain.buffers()]
    assert_close(found, wanted, atol=2e-5, rtol=1e-5)


def slope_model():
    """Its gradient is its input."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    model.register_buffer("seen", ef.zeros(()))
    return DistributedDataParallel(model)


def check_ranks_with_fewer_batches_join():
    for divides_by_all in (True, False):
        model = slope_model()
        optimizer = ef.optim.SGD(model.parameters(), lr=1)
        with model.join(divide_by_initial_world_size=divides_by_all):
            for _ in range(RANK + 1):
                optimizer.zero_grad()
                model(ef.full([1], 12.0)).backward()
                optimizer.step()
        assert model.module.weight == (-6 * (SIZE + 1) if divides_by_all else -12 * SIZE)
    with raises(RuntimeError, "rank 0 has exhausted"), model.join(throw_on_early_termination=True):
        for _ in range(RANK + 1):
            model(ef.ones(1)).backward()


def check_communication_hooks():
    def doubling(sizes, bucket):
        sizes.append((bucket.index(), bucket.is_last(), [x.shape for x in bucket.gradients()]))
        return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda done: done.value()[0] * 2)

    mean, seen = 6.0 * (SIZE + 1), []
    hooks = [(None, hook, mean) for hook in (default_hooks.allreduce_hook, default_hooks.bf16_compress_hook)]
    hooks += [(None, debugging_hooks.noop_hook, 12 * (RANK + 1)), (seen, doubling, 2 * SIZE * mean)]
    for state, hook, expected in hooks:
        (model := slope_model()).register_comm_hook(state, hook)
        model(ef.full([1], 12.0 * (RANK + 1))).backward()
        assert model.module.weight.grad == expected
    assert seen == [(0, True, [(1, 1)])]


def check_a_zero_redundancy_optimizer_is_the_plain_one():
    plain = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
    shared = copy.deepcopy(plain)
    optimizers = ef.optim.Adam(plain.parameters()), ZeroRedundancyOptimizer(shared.parameters(), ef.optim.Adam)
    for model, optimizer in zip((plain, shared), optimizers, strict=True):
        for rate in (0.1, 0.2):
            optimizer.param_groups[0]["lr"] = rate
            model(ef.ones(3)).backward()
            optimizer.step()
    assert_same(shared, plain)
    optimizers[1].load_state_dict(optimizers[0].state_dict())
    assert len(optimizers[1].optim.state) < 4
    optimizers[1].consolidate_state_dict(to=1)
    if RANK == 1:
        assert_same(optimizers[1].state_dict(), optimizers[0].state_dict())
    model = slope_model()
    optimizer = ZeroRedundancyOptimizer(model.parameters(), ef.optim.SGD, lr=1)
    with Join([model, optimizer]):
        for _ in range(RANK + 1):
            optimizer.zero_grad()
            model(ef.full([1], 12.0)).backward()
            optimizer.step()
    assert model.module.weight == -6 * (SIZE + 1)


def check_local_map_and_implicit_replication():
    a, b = integers(2, SIZE).requires_grad_(), integers(SIZE, 3)
    left, right = distribute_tensor(a, LINE, [Shard(1)]), distribute_tensor(b, LINE, [Replicate()])
    placements = {"out_placements": [Partial()], "in_placements": ([Shard(1)], [Shard(0)])}
    with raises(ValueError, "redistribute_inputs"):
        local_map(ef.mm, **placements)(left, right)
    product = local_map(**placements, redistribute_inputs=True)(ef.mm)(left, right)
    with implicit_replication():
        (product + ef.ones(3)).sum().backward()
    assert ef.equal(product.full_tensor(), a @ b) and ef.equal(left.grad.full_tensor(), b.sum(1).expand_as(a))


def check_loss_parallel():
    logits, labels = ef.randn(7, 11, requires_grad=True), ef.randint(11, (7,))
    (expected := F.cross_entropy(logits, labels)).backward()
    sharded = distribute_tensor(logits, LINE, [Shard(1)])
    with loss_parallel():
        (loss := F.cross_entropy(sharded, labels)).backward()
    assert_same([loss, sharded.grad], [expected, logits.grad])
    assert sharded.grad.placements == (Shard(1),)


run_checks(globals())
